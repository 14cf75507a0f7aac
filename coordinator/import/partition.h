#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// Which client holds each row of a table.
struct Ownership {
  static constexpr int32_t kNobody = -1;

  int64_t clients = 0;
  std::vector<int32_t> owners;
};

// Divides `rows` of `table` among clients. Its other rows go to nobody.
absl::StatusOr<Ownership> Partition(const pb::Partition& partition, const Table& table,
                                    absl::Span<const int32_t> rows, int64_t seed);

// Gives each of `rows` to the client that `ids` numbers. A client with none of them stays, empty.
Ownership PartitionByIds(absl::Span<const int32_t> ids, absl::Span<const int32_t> rows);

// Fills in `client_offsets` and `client_rows`.
void GroupRows(const Ownership& ownership, StoreIndex& index);

}  // namespace fedflock
