#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <cstring>
#include <thread>

#include "absl/time/clock.h"
#include "common/protocol.h"
#include "worker/cuda/cuda.h"

namespace fedflock {
namespace {

// Every rank has just received the id, so only NCCL's own start-up is waited for.
constexpr absl::Duration kStartTimeout = absl::Minutes(5);

absl::Status Check(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
}

// When a rank dies the others' operations hang, often with no error. So the communicator does not
// block, every wait polls, and it always ends by an abort. A new group forms a new one.
class NcclCollective final : public Collective {
 public:
  NcclCollective(std::shared_ptr<PeerGroup> group, const std::atomic<bool>& cancelled)
      : group_(std::move(group)), cancelled_(cancelled) {}
  ~NcclCollective() override { Abort(); }

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  absl::Status AllReduce(const at::Tensor& values) override {
    return Launch([&] {
      return Check(ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), ncclInt64,
                                 ncclSum, communicator_, stream_));
    });
  }

  absl::Status Exchange(absl::Span<const Parcel> sends,
                        absl::Span<const Parcel> receives) override {
    // In one group, or two ranks that both send first would wait for each other.
    return Launch([&] {
      absl::Status status = Check(ncclGroupStart());
      for (const auto& [peer, tensor] : sends) {
        status.Update(Check(
            ncclSend(tensor.data_ptr(), tensor.nbytes(), ncclUint8, peer, communicator_, stream_)));
      }
      for (const auto& [peer, tensor] : receives) {
        status.Update(Check(
            ncclRecv(tensor.data_ptr(), tensor.nbytes(), ncclUint8, peer, communicator_, stream_)));
      }
      status.Update(Check(ncclGroupEnd()));
      return status;
    });
  }

  absl::Status Wait() override {
    if (communicator_ == nullptr) return failure_;
    return Keep(Poll(kRoundTimeout, [&] { return stream_.query(); }));
  }

 private:
  absl::Status Launch(absl::FunctionRef<absl::Status()> call) {
    RETURN_IF_ERROR(failure_);
    if (communicator_ == nullptr) RETURN_IF_ERROR(Keep(Form()));
    RETURN_IF_ERROR(Keep(call()));
    // Until NCCL has queued the operation, the stream must not be used.
    return Keep(Poll(kRoundTimeout, [] { return true; }));
  }

  absl::Status Form() {
    ncclUniqueId id{};
    if (rank() == 0) {
      RETURN_IF_ERROR(Check(ncclGetUniqueId(&id)));
      for (int peer = 1; peer < size(); ++peer)
        RETURN_IF_ERROR(group_->Send(peer, {id.internal, sizeof id.internal}));
    } else {
      RETURN_IF_ERROR(
          group_->Receive(0, sizeof id.internal, [&](size_t offset, std::string_view piece) {
            std::memcpy(id.internal + offset, piece.data(), piece.size());
          }));
    }
    // A slow rank comes late from its first round, which is no fault of NCCL's start-up.
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) RETURN_IF_ERROR(group_->Send(peer, "here"));
    }
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank())
        RETURN_IF_ERROR(group_->Receive(peer, 4, [](size_t, std::string_view) {}));
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    RETURN_IF_ERROR(Check(ncclCommInitRankConfig(&communicator_, size(), id, rank(), &config)));
    return Poll(kStartTimeout, [] { return true; });
  }

  // Until NCCL has nothing in progress and `done` holds.
  absl::Status Poll(absl::Duration timeout, absl::FunctionRef<bool()> done) const {
    for (const absl::Time deadline = absl::Now() + timeout; absl::Now() < deadline;
         std::this_thread::yield()) {
      if (cancelled_) return absl::CancelledError("the run was cancelled");
      ncclResult_t state = ncclSuccess;
      RETURN_IF_ERROR(Check(ncclCommGetAsyncError(communicator_, &state)));
      RETURN_IF_ERROR(Check(state));
      if (state == ncclSuccess && done()) return absl::OkStatus();
    }
    return absl::DeadlineExceededError(
        absl::StrCat("NCCL did not finish within ", absl::FormatDuration(timeout)));
  }

  // A failure aborts at once, which frees the stream for whatever cleans up after it.
  absl::Status Keep(const absl::Status& status) {
    failure_.Update(status);
    if (!failure_.ok()) Abort();
    return failure_;
  }

  void Abort() {
    if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
  }

  std::shared_ptr<PeerGroup> group_;
  const std::atomic<bool>& cancelled_;
  const c10::cuda::CUDAStream stream_ = c10::cuda::getCurrentCUDAStream();
  ncclComm_t communicator_ = nullptr;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<Collective> MakeNcclCollective(std::shared_ptr<PeerGroup> group,
                                               const std::atomic<bool>& cancelled) {
  return std::make_unique<NcclCollective>(std::move(group), cancelled);
}

}  // namespace fedflock
