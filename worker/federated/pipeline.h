#pragma once

#include <memory>
#include <vector>

#include "worker/federated/method.h"

namespace fedflock {

// Takes a round's clients through the parts of the experiment's method. Plain FedAvg and FedSGD
// have no parts, and do without it.
class Pipeline final : private StartSource, private ResultSink {
 public:
  static bool IsNeeded(const Job& job);
  // The server must sum gradients.
  explicit Pipeline(const MethodContext& context);

  // As `Engine::Train`. It leaves the updates in the server's sum, which it begins.
  absl::StatusOr<at::Tensor> Train(Round& round, std::vector<int64_t> weights);
  // As those of `Method`.
  absl::Status Conclude(Round& round);
  absl::Status Commit(const Round& round);
  void Archive(StateArchive& archive);

 private:
  void Prepare(absl::Span<const int64_t> positions, const ModelState& states,
               const at::Tensor& guides) override;
  void Add(int thread, const Positions& positions, const ModelState& states) override;

  const MethodContext& context_;
  const bool takes_mean_;
  std::vector<std::unique_ptr<Method>> parts_;
  ClientFlags rejected_;
  const Round* round_ = nullptr;
};

}  // namespace fedflock
