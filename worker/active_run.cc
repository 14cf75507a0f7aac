#include "worker/active_run.h"

#include <algorithm>
#include <set>

#include "common/model/weights.h"
#include "worker/cuda/cuda.h"
#include "worker/federated/federated_worker.h"

namespace fedflock {
namespace {

class FederatedRun final : public ActiveRun {
 public:
  FederatedRun(pb::Command::Start start, Store store, std::shared_ptr<RunControl> control)
      : start_(std::move(start)),
        store_(std::move(store)),
        job_{start_.submission().experiment(), start_.model(), store_},
        control_(std::move(control)) {}

  absl::Status Prepare(const BlobStore& blobs, Device& device, ThreadPool& pool) {
    device.BeginRun(job_.experiment.precision());
    const auto sharers = static_cast<int>(std::ranges::count(start_.devices(), device.Identity()));
    ASSIGN_OR_RETURN(engine_,
                     MakeEngine(job_, start_.submission().options(), sharers, device, pool));
    if (job_.ReturnsGradient()) {
      engine_.info.add_notes(
          "fedsgd's clients take no step: the learning rate is `federated.server_optimizer.lr`");
    }
    collective_ = ChooseCollective(device);
    ASSIGN_OR_RETURN(const MappedFile file, blobs.Map(start_.submission().weights()));
    ASSIGN_OR_RETURN(const Weights weights, ParseWeights(job_.model, file.bytes()));
    worker_ = std::make_unique<FederatedWorker>(job_, engine_, *collective_, weights, device, pool);
    return absl::OkStatus();
  }

  const pb::EngineInfo& info() const override { return engine_.info; }

  absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& round) override {
    return worker_->RunRound(round, control_->cancelled);
  }

  absl::StatusOr<std::string> Export(const BlobStore& blobs) const override {
    return PutWeights(job_.model, worker_->weights(), blobs);
  }

  // First, since freeing a GPU's memory waits for a collective that may never end.
  ~FederatedRun() override { collective_.reset(); }

 private:
  std::unique_ptr<Collective> ChooseCollective(Device& device) {
    const auto& devices = start_.devices();
    if (!device.torch().is_cpu() && devices.size() > 1) {
      if (std::ssize(std::set(devices.begin(), devices.end())) == devices.size()) {
        engine_.info.add_notes("workers sum their updates with NCCL");
        return MakeNcclCollective(control_->peers, control_->cancelled);
      }
      engine_.info.add_notes(
          "some workers share a GPU, which NCCL refuses, so they sum their updates over gRPC");
    }
    return MakePeerCollective(control_->peers, device);
  }

  const pb::Command::Start start_;
  const Store store_;
  const Job job_;
  const std::shared_ptr<RunControl> control_;
  PlannedEngine engine_;
  std::unique_ptr<Collective> collective_;
  std::unique_ptr<FederatedWorker> worker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ActiveRun>> ActiveRun::Start(const pb::Command::Start& start,
                                                            const BlobStore& blobs,
                                                            std::shared_ptr<RunControl> control,
                                                            Device& device, ThreadPool& pool) {
  ASSIGN_OR_RETURN(Store store, Store::Open(start.submission().store(), blobs));
  auto run = std::make_unique<FederatedRun>(start, std::move(store), std::move(control));
  RETURN_IF_ERROR(run->Prepare(blobs, device, pool));
  return run;
}

}  // namespace fedflock
