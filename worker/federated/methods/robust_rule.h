#pragma once

#include <cstdint>
#include <vector>

#include "worker/federated/method.h"

namespace fedflock {

// A rule that needs every update of the round. The updates are rows of a matrix, cut into blocks of
// columns. Each worker takes some blocks, of all clients in the order of their numbers; so it holds
// a share of the matrix, and no result depends on the workers.
class RobustRule : public Method {
 public:
  // With `whole_rows` there is one block, which one worker takes.
  explicit RobustRule(const MethodContext& context, bool whole_rows = false);

  void Begin(Round& round) final;
  void Change(const Round& round, const Updates& updates) final;
  absl::Status Conclude(Round& round) final;

 protected:
  // Calls `Reduce` or `Mix`, once. There is at least one update.
  virtual absl::Status Combine(const Round& round) = 0;

  // One for each accepted update.
  const std::vector<double>& weights() const { return weights_; }
  // These two take only the updates' parameters, and all ranks must call them. The first gives a
  // symmetric matrix, by rows; the second, each update's distance from what `Mix` would give.
  absl::StatusOr<std::vector<double>> InnerProducts();
  absl::StatusOr<std::vector<double>> DistancesTo(absl::Span<const double> shares);

  // The result is what `rule` makes of each contiguous block: one value for each column.
  absl::Status Reduce(absl::FunctionRef<at::Tensor(const at::Tensor& block)> rule);
  // The result is the sum of the updates, each times its share.
  absl::Status Mix(absl::Span<const double> shares);

 private:
  // Returns each rank's number of clients.
  absl::StatusOr<std::vector<int64_t>> ListUpdates(const Round& round);
  absl::Status ExchangeBlocks(absl::Span<const int64_t> clients_of_ranks);
  int64_t FirstBlockOf(int rank) const;
  // `use` gets a copy of the block, and the column at which it starts.
  absl::Status ForEachBlock(absl::FunctionRef<void(const at::Tensor& block, int64_t column)> use);

  // Sums `part` of each block's parameters over all ranks, exactly. It gives values of `shape`
  // whose sums are at most 1, and may overwrite the block. The result is in host memory.
  absl::StatusOr<at::Tensor> SumOverBlocks(
      at::IntArrayRef shape, absl::FunctionRef<at::Tensor(const at::Tensor& block)> part);

  const int64_t block_width_;
  const int64_t blocks_;
  // This worker's updates, by position: [blocks, clients, block_width], and their other parts.
  at::Tensor own_;
  at::Tensor own_integers_;
  at::Tensor own_norms_;
  // This worker's blocks, from each rank that has clients.
  std::vector<at::Tensor> parts_;
  // For each accepted update: its row in those parts together, and so on.
  at::Tensor rows_;
  std::vector<double> weights_;
  std::vector<double> norms_;
  at::Tensor result_;
};

}  // namespace fedflock
