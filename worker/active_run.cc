#include "worker/active_run.h"

#include "common/model/weights.h"
#include "worker/federated/federated_worker.h"

namespace fedflock {
namespace {

class FederatedRun final : public ActiveRun {
 public:
  FederatedRun(pb::Command::Start start, Store store, std::shared_ptr<PeerGroup> peers)
      : start_(std::move(start)),
        store_(std::move(store)),
        job_{start_.submission().experiment(), start_.model(), store_},
        collective_(MakePeerCollective(std::move(peers))) {}

  absl::Status Prepare(const BlobStore& blobs, at::Device device, ThreadPool& pool) {
    ASSIGN_OR_RETURN(engine_, MakeEngine(job_, start_.submission().options(), device, pool, info_));
    if (job_.ReturnsGradient()) {
      info_.add_notes(
          "fedsgd's clients take no step: the learning rate is `federated.server_optimizer.lr`");
    }
    ASSIGN_OR_RETURN(const MappedFile file, blobs.Map(start_.submission().weights()));
    ASSIGN_OR_RETURN(const Weights weights, ParseWeights(job_.model, file.bytes()));
    worker_ =
        std::make_unique<FederatedWorker>(job_, *engine_, *collective_, weights, device, pool);
    return absl::OkStatus();
  }

  const pb::EngineInfo& info() const override { return info_; }

  absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& round,
                                             const std::atomic<bool>& cancelled) override {
    return worker_->RunRound(round, cancelled);
  }

  absl::StatusOr<std::string> Export(const BlobStore& blobs) const override {
    return PutWeights(job_.model, worker_->weights(), blobs);
  }

 private:
  const pb::Command::Start start_;
  const Store store_;
  const Job job_;
  pb::EngineInfo info_;
  std::unique_ptr<Collective> collective_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<FederatedWorker> worker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ActiveRun>> ActiveRun::Start(const pb::Command::Start& start,
                                                            const BlobStore& blobs,
                                                            const std::string& device,
                                                            std::shared_ptr<PeerGroup> peers,
                                                            ThreadPool& pool) {
  ASSIGN_OR_RETURN(Store store, Store::Open(start.submission().store(), blobs));
  auto run = std::make_unique<FederatedRun>(start, std::move(store), std::move(peers));
  RETURN_IF_ERROR(run->Prepare(blobs, at::Device(device), pool));
  return run;
}

}  // namespace fedflock
