#include "coordinator/import/partition.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "common/random.h"
#include "coordinator/import/dirichlet.h"

namespace fedflock {
namespace {

// Dirichlet partitioning draws a share for each class and client. This many take about a minute.
constexpr int64_t kMaxShares = 1'000'000'000;

// One partition of some rows of a table.
class Partitioner {
 public:
  Partitioner(const Table& table, absl::Span<const int32_t> rows, int64_t seed)
      : table_(table),
        rows_(rows.begin(), rows.end()),
        random_(seed, Purpose::kPartition),
        owners_(table.rows, Ownership::kNobody) {}

  absl::StatusOr<Ownership> Iid(const pb::Partition::Iid& options) && {
    RETURN_IF_ERROR(CheckEnoughRows(options.clients(), 1, ""));
    random_.Shuffle(absl::MakeSpan(rows_));
    for (int64_t place = 0; place < std::ssize(rows_); ++place) {
      owners_[rows_[place]] = place % options.clients();
    }
    return Ownership{options.clients(), std::move(owners_)};
  }

  absl::StatusOr<Ownership> Shards(const pb::Partition::Shards& options) && {
    const int64_t each = options.shards_per_client();
    RETURN_IF_ERROR(CheckEnoughRows(options.clients(), each, "shards_per_client"));
    RETURN_IF_ERROR(SortByLabel());
    const int64_t shards = options.clients() * each;
    std::vector<int32_t> holders(shards);
    for (int64_t shard = 0; shard < shards; ++shard) holders[shard] = shard / each;
    random_.Shuffle(absl::MakeSpan(holders));
    for (int64_t place = 0; place < std::ssize(rows_); ++place) {
      owners_[rows_[place]] = holders[place * shards / std::ssize(rows_)];
    }
    return Ownership{options.clients(), std::move(owners_)};
  }

  absl::StatusOr<Ownership> Dirichlet(const pb::Partition::Dirichlet& options) && {
    RETURN_IF_ERROR(CheckEnoughRows(options.clients(), options.min_examples(), "min_examples"));
    RETURN_IF_ERROR(SortByLabel());
    ASSIGN_OR_RETURN(const auto classes, Classes());
    if (std::ssize(classes) * options.clients() > kMaxShares) {
      return BadInput("expected at most ", kMaxShares, " classes times clients, found ",
                      classes.size(), " times ", options.clients());
    }
    std::vector<double> weights(options.clients());
    for (const absl::Span<int32_t> rows : classes) {
      DrawDirichletWeights(options.alpha(), random_, weights);
      Deal(rows, weights);
    }
    FillSmallClients(options.clients(), options.min_examples());
    return Ownership{options.clients(), std::move(owners_)};
  }

 private:
  float Label(int32_t row) const { return table_.y[row]; }

  // `key` is the option that asks for `each` rows a client, if one does.
  absl::Status CheckEnoughRows(int64_t clients, int64_t each, std::string_view key) const {
    if (clients < 1) return BadInput("expected at least 1 client, found ", clients);
    if (clients * each <= std::ssize(rows_)) return absl::OkStatus();
    return BadInput("expected at least ", clients * each, " training rows for ", clients,
                    " clients", key.empty() ? "" : absl::StrCat(" with `", key, ": ", each, "`"),
                    ", found ", rows_.size());
  }

  absl::Status SortByLabel() {
    if (table_.targets != 1) {
      return BadInput("expected one label a row, found ", table_.targets,
                      " targets. Give class numbers, or use `iid`");
    }
    std::ranges::stable_sort(rows_, {}, [&](int32_t row) { return Label(row); });
    return absl::OkStatus();
  }

  // The runs of equal labels in the sorted rows.
  absl::StatusOr<std::vector<absl::Span<int32_t>>> Classes() {
    std::vector<absl::Span<int32_t>> classes;
    for (auto begin = rows_.begin(); begin != rows_.end();) {
      const float label = Label(*begin);
      if (label != std::trunc(label)) {
        return BadInput("expected whole class numbers, found the label ", label, " in row ", *begin,
                        " (from 0). Use `iid` or `shards`");
      }
      const auto end =
          std::find_if(begin, rows_.end(), [&](int32_t row) { return Label(row) != label; });
      classes.emplace_back(&*begin, end - begin);
      begin = end;
    }
    return classes;
  }

  // Gives each client its share of `rows`, to within one. The cuts start at a random offset, so
  // that rounding favours no client.
  void Deal(absl::Span<int32_t> rows, std::vector<double>& weights) {
    random_.Shuffle(rows);
    std::partial_sum(weights.begin(), weights.end(), weights.begin());
    const double offset = random_.Uniform();
    int32_t client = 0;
    for (int64_t place = 0; place < std::ssize(rows); ++place) {
      const double point = (place + offset) / std::ssize(rows) * weights.back();
      while (weights[client] < point) ++client;
      owners_[rows[place]] = client;
    }
  }

  // Moves rows from the largest clients to those with fewer than `least`. Drawing again until none
  // is short would never end at a small alpha.
  void FillSmallClients(int64_t clients, int64_t least) {
    std::vector<int32_t> sizes(clients);
    for (const int32_t row : rows_) ++sizes[owners_[row]];
    int64_t lacking = 0;
    std::priority_queue<std::pair<int32_t, int32_t>> largest;
    for (int32_t client = 0; client < clients; ++client) {
      if (sizes[client] > least) largest.emplace(sizes[client], client);
      lacking += std::max<int64_t>(0, least - sizes[client]);
    }
    std::vector<int32_t> to_give(clients);
    for (; lacking > 0; --lacking) {
      const auto [size, client] = largest.top();
      largest.pop();
      largest.emplace(size - 1, client);
      ++to_give[client];
    }
    // The rows are still grouped by class, so a small client gets few classes, as the others did.
    // Each is given with the chance that makes the donor's choice uniform.
    std::vector<int32_t> unseen = sizes;
    int32_t receiver = 0;
    for (const int32_t row : rows_) {
      const int32_t donor = owners_[row];
      if (random_.Below(unseen[donor]--) >= to_give[donor]) continue;
      --to_give[donor];
      while (sizes[receiver] >= least) ++receiver;
      ++sizes[receiver];
      owners_[row] = receiver;
    }
  }

  const Table& table_;
  std::vector<int32_t> rows_;
  RandomStream random_;
  std::vector<int32_t> owners_;
};

}  // namespace

absl::StatusOr<Ownership> Partition(const pb::Partition& partition, const Table& table,
                                    absl::Span<const int32_t> rows, int64_t seed) {
  Partitioner partitioner(table, rows, seed);
  switch (partition.kind_case()) {
    case pb::Partition::kIid:
      return std::move(partitioner).Iid(partition.iid());
    case pb::Partition::kDirichlet:
      return std::move(partitioner).Dirichlet(partition.dirichlet());
    case pb::Partition::kShards:
      return std::move(partitioner).Shards(partition.shards());
    case pb::Partition::KIND_NOT_SET:
      break;
  }
  return BadInput("expected a kind, found none");
}

Ownership PartitionByIds(absl::Span<const int32_t> ids, absl::Span<const int32_t> rows) {
  Ownership ownership{std::ranges::max(ids) + 1,
                      std::vector<int32_t>(ids.size(), Ownership::kNobody)};
  for (const int32_t row : rows) ownership.owners[row] = ids[row];
  return ownership;
}

void GroupRows(const Ownership& ownership, StoreIndex& index) {
  // A counting sort. Each offset starts at its client's end and is filled backwards to the start.
  std::vector<int64_t>& offsets = index.client_offsets;
  offsets.assign(ownership.clients + 1, 0);
  for (const int32_t owner : ownership.owners) {
    if (owner != Ownership::kNobody) ++offsets[owner];
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  index.client_rows.resize(offsets.back());
  for (int64_t row = std::ssize(ownership.owners) - 1; row >= 0; --row) {
    const int32_t owner = ownership.owners[row];
    if (owner != Ownership::kNobody) index.client_rows[--offsets[owner]] = row;
  }
}

}  // namespace fedflock
