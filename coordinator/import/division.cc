#include "coordinator/import/division.h"

#include <optional>

#include "coordinator/import/data_keys.h"
#include "coordinator/import/formats/index_file.h"
#include "coordinator/import/partition.h"
#include "coordinator/import/test_sets.h"

namespace fedflock {
namespace {

// The test set is drawn first, so that a validation set does not change it.
struct Shares {
  Share test;
  Share validation;
};

// The clients that the user's files name, if there are any and no partition is to be drawn.
absl::StatusOr<std::optional<IdColumn>> NamedClients(const pb::Data& data,
                                                     const CachedTable& train) {
  if (data.partition().has_file()) {
    return Prefixed("data.partition",
                    ReadIndexFile(data.partition().file().path(), train.table.rows));
  }
  if (!FollowsClientIds(data) || train.clients.empty()) return std::nullopt;
  return IdColumn{{train.clients.begin(), train.clients.end()}, train.client_ids};
}

absl::StatusOr<Ownership> DrawPartition(const pb::Data& data, const CachedTable& train,
                                        absl::Span<const int32_t> rows, int64_t seed) {
  if (!FollowsClientIds(data)) {
    return Prefixed("data.partition", Partition(data.partition(), train.table, rows, seed));
  }
  return BadInput(
      "expected client ids or data.partition, found neither. Add `partition: {kind: iid, clients: "
      "10}` under `data`",
      train.columns.names.empty() ? "" : ", or name a column of ids in data.client");
}

absl::Status HoldOutRows(const Shares& shares, std::vector<int32_t>& rows, Division& division) {
  const int64_t whole = std::ssize(rows);
  ASSIGN_OR_RETURN(division.test_rows, HoldOut(shares.test, whole, "rows", rows));
  ASSIGN_OR_RETURN(division.validation_rows, HoldOut(shares.validation, whole, "rows", rows));
  return absl::OkStatus();
}

absl::Status HoldOutRowsOfEachClient(const Shares& shares, Division& division) {
  const auto hold_out = [&](const Share& share) {
    return HoldOutOfEachClient(share, division.partition, division.training);
  };
  ASSIGN_OR_RETURN(division.test_rows, hold_out(shares.test));
  ASSIGN_OR_RETURN(division.validation_rows, hold_out(shares.validation));
  return absl::OkStatus();
}

absl::Status HoldOutClients(const Shares& shares, Division& division) {
  const std::vector<int64_t> sizes = ClientSizes(division.partition);
  // Holding out an empty client could leave a set with no rows.
  std::vector<int32_t> candidates = division.kept_clients;
  std::erase_if(candidates, [&](int32_t client) { return sizes[client] == 0; });
  const int64_t whole = std::ssize(candidates);
  const auto hold_out = [&](const Share& share) -> absl::StatusOr<std::vector<int32_t>> {
    ASSIGN_OR_RETURN(const std::vector<int32_t> held, HoldOut(share, whole, "clients", candidates));
    std::erase_if(division.kept_clients,
                  [&](int32_t client) { return std::ranges::binary_search(held, client); });
    return OwnedRows(KeepClients(held, division.partition));
  };
  ASSIGN_OR_RETURN(division.test_rows, hold_out(shares.test));
  ASSIGN_OR_RETURN(division.validation_rows, hold_out(shares.validation));
  division.training = KeepClients(division.kept_clients, std::move(division.training));
  std::vector<std::string> names;
  names.reserve(division.kept_clients.size());
  for (const int32_t client : division.kept_clients) {
    names.push_back(division.names.empty() ? absl::StrCat(client) : division.names[client]);
  }
  division.names = std::move(names);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Division> DivideRows(const pb::Data& data, const CachedTable& train, int64_t seed) {
  const Shares shares{
      {"data.test_fraction", data.test_fraction(), {seed, Purpose::kTestSplit}},
      {"data.validation_fraction", data.validation_fraction(), {seed, Purpose::kValidationSplit}}};
  const pb::Data::SplitBy split = SplitOf(data);
  ASSIGN_OR_RETURN(std::optional<IdColumn> && named, NamedClients(data, train));

  Division division;
  std::vector<int32_t> rows = NumbersBelow(train.table.rows);
  if (named) {
    division.unlisted_rows = static_cast<int64_t>(
        std::erase_if(rows, [&](int32_t row) { return named->numbers[row] < 0; }));
  }
  if (split == pb::Data::rows) RETURN_IF_ERROR(HoldOutRows(shares, rows, division));
  if (named) {
    division.partition = AssignByIds(std::ssize(named->ids), named->numbers, rows);
    division.names = std::move(named->ids);
  } else {
    ASSIGN_OR_RETURN(division.partition, DrawPartition(data, train, rows, seed));
  }
  division.training = division.partition;
  division.kept_clients = NumbersBelow(division.partition.clients);
  if (split == pb::Data::each_client) RETURN_IF_ERROR(HoldOutRowsOfEachClient(shares, division));
  if (split == pb::Data::clients) RETURN_IF_ERROR(HoldOutClients(shares, division));
  return division;
}

}  // namespace fedflock
