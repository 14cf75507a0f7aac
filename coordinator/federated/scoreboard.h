#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/rounds.h"

namespace fedflock {

// Turns the workers' sums into an evaluation's figures. Every sum has one order, whoever computed
// its terms.
class Scoreboard {
 public:
  // `run` must outlive it.
  explicit Scoreboard(const RunContext& run);

  // What the workers are to score: batches for the global model, and clients.
  int64_t batches() const { return test_.batches() + validation_.batches(); }
  const std::vector<int64_t>& clients() const { return clients_; }

  // The ranks' batches follow each other.
  void AddGlobal(absl::Span<const pb::Report> reports, pb::RoundMetrics& metrics) const;
  // `shares` are the clients of each rank. It returns a line of JSON for each client.
  absl::StatusOr<std::string> AddClients(absl::Span<const std::vector<int64_t>> shares,
                                         absl::Span<const pb::Report> reports,
                                         pb::RoundMetrics& metrics) const;

 private:
  struct Set {
    int64_t rows = 0;
    int64_t labels = 0;
    double loss = 0;
    double correct = 0;

    int64_t batches() const;
  };

  Set SetOf(const Table& table, absl::Span<const int32_t> rows) const;
  double MeanLoss(const Set& set) const;
  double Accuracy(const Set& set) const;

  const RunContext& run_;
  Set test_;
  Set validation_;
  std::vector<int64_t> clients_;
  bool two_classes_ = false;
};

}  // namespace fedflock
