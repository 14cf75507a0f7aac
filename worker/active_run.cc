#include "worker/active_run.h"

#include <algorithm>
#include <set>

#include "common/methods.h"
#include "common/model/weights.h"
#include "worker/cuda/cuda.h"
#include "worker/federated/federated_worker.h"
#include "worker/gossip/gossip_worker.h"

namespace fedflock {
namespace {

class Run final : public ActiveRun {
 public:
  Run(pb::Command::Start start, Store store, MappedFile frozen, std::shared_ptr<RunControl> control)
      : start_(std::move(start)),
        store_(std::move(store)),
        frozen_(std::move(frozen)),
        job_{start_.submission().experiment(),
             start_.model(),
             store_,
             frozen_.bytes(),
             start_.submission().options().driven(),
             std::max(start_.peers_size(), 1)},
        control_(std::move(control)) {}

  absl::Status Prepare(const BlobStore& blobs, Device& own_device, ThreadPool& pool) {
    own_device.BeginRun(job_.experiment.precision());
    // A small learner's step is shorter than the launch of a GPU's kernel.
    const bool leaves_device = job_.HasSmallLearner() && !own_device.torch().is_cpu();
    Device& device = leaves_device ? host_ : own_device;
    const bool gossips = job_.experiment.has_gossip();
    const MemoryShare share{
        static_cast<int>(std::ranges::count(start_.devices(), own_device.Identity())),
        gossips ? GossipWorker::WantedBytes(start_, job_) : FederatedWorker::WantedBytes(job_)};
    ASSIGN_OR_RETURN(engine_, MakeEngine(job_, start_.submission().options(), share, device, pool));
    if (leaves_device)
      engine_.info.add_notes("a small learner runs on the CPU, so the GPU is unused");
    if (!gossips) NoteMethod();
    collective_ = ChooseCollective(device);
    ASSIGN_OR_RETURN(const MappedFile file, blobs.Map(start_.submission().weights()));
    ASSIGN_OR_RETURN(const Weights weights, ParseWeights(job_.model, file.bytes()));
    if (gossips) {
      ASSIGN_OR_RETURN(gossip_, GossipWorker::Make({start_, job_, device, own_device, pool,
                                                    *collective_, control_->cancelled, notes_},
                                                   engine_, weights, blobs));
    } else {
      federated_ = std::make_unique<FederatedWorker>(start_, job_, engine_, *collective_, weights,
                                                     device, pool, notes_);
    }
    return absl::OkStatus();
  }

  const pb::EngineInfo& info() const override { return engine_.info; }
  int clients_in_flight() const override {
    return static_cast<int>(engine_.engine->clients_in_flight());
  }

  absl::Status RunRound(const pb::Command& command, pb::Report& report) override {
    if (gossip_ != nullptr) {
      ASSIGN_OR_RETURN(*report.mutable_gossip_round(), gossip_->RunRound(command.gossip_round()));
    } else {
      ASSIGN_OR_RETURN(*report.mutable_round(),
                       federated_->RunRound(command.round(), control_->cancelled));
    }
    for (std::string& note : std::exchange(notes_, {})) report.add_notes(std::move(note));
    return absl::OkStatus();
  }

  absl::Status Archive(StateArchive& archive) override {
    RETURN_IF_ERROR(gossip_ != nullptr ? gossip_->Archive(archive) : federated_->Archive(archive));
    return archive.Finish();
  }

  absl::StatusOr<pb::Results> Export(const BlobStore& blobs, bool model_only) override {
    return gossip_ != nullptr ? gossip_->Export(blobs, model_only)
                              : federated_->Export(blobs, model_only);
  }

  // First, since freeing a GPU's memory waits for a collective that may never end.
  ~Run() override { collective_.reset(); }

 private:
  void NoteMethod() {
    const pb::Federated& federated = job_.experiment.federated();
    const pb::Algorithm& algorithm = federated.algorithm();
    if (algorithm.has_fedsgd()) {
      engine_.info.add_notes(
          "fedsgd's clients take no step: the learning rate is `federated.server_optimizer.lr`");
    }
    if (algorithm.has_local() || algorithm.has_pooled())
      engine_.info.add_notes(
          "a baseline sends nothing, so it uses no key about updates or the server");
    if (!HasGlobalModel(federated)) {
      engine_.info.add_notes(absl::StrCat(
          "model.safetensors will hold ",
          algorithm.has_local() ? "the model" : "the private layers",
          " untrained; the clients' own ",
          federated.save_clients() ? "go to clients.safetensors"
                                   : "are written only with `federated.save_clients`"));
    }
  }

  std::unique_ptr<Collective> ChooseCollective(Device& device) {
    const auto& devices = start_.devices();
    if (!device.torch().is_cpu() && devices.size() > 1) {
      const std::string_view what =
          job_.experiment.has_gossip() ? "swap models" : "sum their updates";
      if (std::ssize(std::set(devices.begin(), devices.end())) == devices.size()) {
        engine_.info.add_notes(absl::StrCat("workers ", what, " with NCCL"));
        return MakeNcclCollective(control_->peers, control_->cancelled);
      }
      engine_.info.add_notes(absl::StrCat("some workers share a GPU, which NCCL refuses, so they ",
                                          what, " over gRPC"));
    }
    return MakePeerCollective(control_->peers, device);
  }

  const pb::Command::Start start_;
  const Store store_;
  const MappedFile frozen_;
  const Job job_;
  const std::shared_ptr<RunControl> control_;
  Device host_;
  std::vector<std::string> notes_;
  PlannedEngine engine_;
  std::unique_ptr<Collective> collective_;
  // One of these is set.
  std::unique_ptr<FederatedWorker> federated_;
  std::unique_ptr<GossipWorker> gossip_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ActiveRun>> ActiveRun::Start(const pb::Command::Start& start,
                                                            const BlobStore& blobs,
                                                            std::shared_ptr<RunControl> control,
                                                            Device& device, ThreadPool& pool) {
  const pb::Experiment& experiment = start.submission().experiment();
  ASSIGN_OR_RETURN(Store store, OpenTrainingStore(experiment, start.submission().store(), blobs));
  if (experiment.attack().has_flip_labels()) store = WithFlippedLabels(experiment, store);
  MappedFile frozen;
  if (!start.model().frozen().empty()) {
    ASSIGN_OR_RETURN(frozen, blobs.Map(start.submission().frozen_weights()));
  }
  auto run = std::make_unique<Run>(start, std::move(store), std::move(frozen), std::move(control));
  RETURN_IF_ERROR(run->Prepare(blobs, device, pool));
  return run;
}

}  // namespace fedflock
