#include "coordinator/runs/checkpoint_writer.h"

#include "common/exit.h"
#include "common/protocol.h"

namespace fedflock {
namespace {

// Of about 4 MB each.
constexpr size_t kPiecesInMemory = 64;

}  // namespace

CheckpointWriter::CheckpointWriter(RunFolder& folder)
    : folder_(folder), work_(kPiecesInMemory), thread_([this] {
        outcome_ =
            Prefixed("cannot save a checkpoint", CatchExceptions([this] { return Write(); }));
        work_.Close(absl::CancelledError("the checkpoint has ended"));
        if (!outcome_.ok()) folder_.checkpoints().Prune();
        done_.Notify();
      }) {}

CheckpointWriter::~CheckpointWriter() {
  work_.Close(absl::CancelledError("the checkpoint was given up"));
}

absl::Status CheckpointWriter::Write() {
  std::vector<std::string> hashes;
  while (true) {
    ASSIGN_OR_RETURN(auto next, work_.Pop(kRoundTimeout));
    if (auto* progress = std::get_if<pb::Checkpoint>(&next)) {
      progress->mutable_pieces()->Assign(hashes.begin(), hashes.end());
      return folder_.Commit(std::move(*progress));
    }
    ASSIGN_OR_RETURN(hashes.emplace_back(),
                     folder_.checkpoints().PutPiece(std::get<std::string>(next)));
  }
}

absl::Status CheckpointWriter::Wait() {
  if (done_.WaitForNotificationWithTimeout(kRoundTimeout)) return outcome_;
  return absl::DeadlineExceededError("the disk did not take a checkpoint in time");
}

}  // namespace fedflock
