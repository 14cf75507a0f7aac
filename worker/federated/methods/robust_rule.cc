#include "worker/federated/methods/robust_rule.h"

#include <ATen/ops/cat.h>

#include <bit>
#include <numeric>
#include "common/methods.h"

namespace fedflock {
namespace {

// On a CPU, a block of a usual cohort stays in the second-level cache. A GPU wants few, large ones.
constexpr int64_t kCpuBlockWidth = 2048;
constexpr int64_t kGpuBlockValues = int64_t{1} << 23;
// Fewer threads work where each would take a share of this for its copy and its products.
constexpr int64_t kScratchBytes = int64_t{1} << 30;
// Cosines and distances are summed over blocks in fixed point, with this as 1.
constexpr double kUnit = 0x1p50;

int64_t GpuBlockWidth(const Job& job) {
  return RoundUp(CeilDiv(kGpuBlockValues, UpdatesPerRound(job.experiment, job.store.clients())),
                 kLineFloats);
}

// For each of `norms`, what brings a row of that norm plus `margin` to norm 1.
std::vector<float> ScalesOf(absl::Span<const double> norms, double margin = 0) {
  std::vector<float> scales;
  scales.reserve(norms.size());
  for (const double norm : norms)
    scales.push_back(static_cast<float>(1 / std::max(norm + margin, 1e-30)));
  return scales;
}

}  // namespace

RobustRule::RobustRule(const MethodContext& context, bool whole_rows)
    : Method(context),
      block_width_(whole_rows
                       ? context.layout().float_size()
                       : std::min(context.layout().float_size(), context.device.torch().is_cpu()
                                                                     ? kCpuBlockWidth
                                                                     : GpuBlockWidth(context.job))),
      blocks_(CeilDiv(context.layout().float_size(), block_width_)),
      own_(context.server.model().floats.new_empty({0})) {}

void RobustRule::Begin(Round& round) {
  const int64_t clients = std::ssize(round.visits);
  parts_.clear();
  // It keeps its memory from round to round. Updates end inside the last block.
  own_.resize_({0})
      .resize_({blocks_, clients, block_width_})
      .select(0, blocks_ - 1)
      .slice(1, context().layout().float_size() - (blocks_ - 1) * block_width_)
      .zero_();
  own_integers_ = own_.new_empty({clients, context().layout().integer_size()}, at::kLong);
  own_norms_ = own_.new_zeros({clients, 1}, at::kDouble);
}

void RobustRule::Change(const Round& /*round*/, const Updates& updates) {
  const Positions& positions = updates.positions;
  const auto put = [&](const at::Tensor& by_client, const at::Tensor& values) {
    if (values.numel() == 0) return;
    positions.host.size() == 1 ? by_client.narrow(0, positions.host[0], 1).copy_(values)
                               : by_client.index_copy_(0, positions.device, values);
  };
  const at::Tensor& floats = updates.states.floats;
  const at::Tensor matrix = own_.transpose(0, 1);
  const int64_t whole = floats.size(1) / block_width_;
  put(matrix.narrow(1, 0, whole),
      floats.narrow(1, 0, whole * block_width_).view({-1, whole, block_width_}));
  const at::Tensor rest = floats.slice(1, whole * block_width_);
  put(matrix.select(1, blocks_ - 1).narrow(1, 0, rest.size(1)), rest);
  put(own_integers_, updates.states.integers);
  put(own_norms_, context().space.Norms(updates.values));
}

absl::Status RobustRule::Conclude(Round& round) {
  // The workers' results fill different columns of one row.
  round.averaging.denominator = 1;
  ASSIGN_OR_RETURN(const std::vector<int64_t> clients_of_ranks, ListUpdates(round));
  if (weights_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(ExchangeBlocks(clients_of_ranks));
  result_ = own_.new_zeros({blocks_ * block_width_});
  RETURN_IF_ERROR(Combine(round));

  at::Tensor integers = own_integers_.new_full({1, own_integers_.size(1)}, INT64_MIN);
  for (int64_t i = 0; integers.numel() > 0 && i < std::ssize(round.visits); ++i) {
    if (!round.rejected[i]) integers.clamp_min_(own_integers_[i]);
  }
  AddToSum(round, {result_.narrow(0, 0, context().layout().float_size()).unsqueeze(0), integers});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> RobustRule::ListUpdates(const Round& round) {
  const MethodContext& run = context();
  // For each place in the cohort these fields, with a weight of 0 for a rejected update.
  enum Field : uint8_t { kRank, kPosition, kWeight, kNorm, kFields };
  const at::Tensor norms = run.device.Download(own_norms_).Wait();
  std::vector<int64_t> own(round.plan.cohort_size() * kFields);
  for (int position = 0; position < std::ssize(round.visits); ++position) {
    int64_t* entry = &own[round.plan.places(position) * kFields];
    entry[kRank] = run.collective.rank();
    entry[kPosition] = position;
    entry[kWeight] = round.rejected[position] ? 0 : run.WeightOf(round.visits[position]);
    entry[kNorm] = std::bit_cast<int64_t>(norms.const_data_ptr<double>()[position]);
  }
  weights_.clear();
  norms_.clear();
  std::vector<int64_t> counts(run.collective.size());
  if (own.empty()) return counts;
  ASSIGN_OR_RETURN(const std::vector<int64_t> all,
                   SumAll(run.collective, run.device, std::move(own)));
  const auto entry_at = [&](int64_t place) { return all.data() + place * kFields; };
  for (int64_t place = 0; place < round.plan.cohort_size(); ++place)
    ++counts[entry_at(place)[kRank]];
  std::vector<int64_t> first_rows(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), first_rows.begin(), int64_t{0});
  std::vector<int64_t> rows;
  for (int64_t place = 0; place < round.plan.cohort_size(); ++place) {
    const int64_t* entry = entry_at(place);
    if (entry[kWeight] == 0) continue;
    rows.push_back(first_rows[entry[kRank]] + entry[kPosition]);
    weights_.push_back(static_cast<double>(entry[kWeight]));
    norms_.push_back(std::bit_cast<double>(entry[kNorm]));
  }
  rows_ = UploadAll(rows, run.device);
  return counts;
}

int64_t RobustRule::FirstBlockOf(int rank) const {
  return blocks_ * rank / context().collective.size();
}

absl::Status RobustRule::ExchangeBlocks(absl::Span<const int64_t> clients_of_ranks) {
  Collective& collective = context().collective;
  const auto blocks_of = [&](int rank) {
    return own_.slice(0, FirstBlockOf(rank), FirstBlockOf(rank + 1));
  };
  const at::Tensor kept = blocks_of(collective.rank());
  std::vector<Parcel> sends;
  std::vector<Parcel> receives;
  for (int peer = 0; peer < collective.size(); ++peer) {
    const bool other = peer != collective.rank();
    if (other && blocks_of(peer).numel() > 0) sends.push_back({peer, blocks_of(peer)});
    if (clients_of_ranks[peer] == 0 || kept.size(0) == 0) continue;
    parts_.push_back(other ? own_.new_empty({kept.size(0), clients_of_ranks[peer], block_width_})
                           : kept);
    if (other) receives.push_back({peer, parts_.back()});
  }
  RETURN_IF_ERROR(collective.Exchange(sends, receives));
  return collective.Wait();
}

absl::Status RobustRule::ForEachBlock(absl::FunctionRef<void(const at::Tensor&, int64_t)> use) {
  const int rank = context().collective.rank();
  const int64_t first = FirstBlockOf(rank);
  const auto work = [&](int /*thread*/, int64_t block) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(parts_.size());
    for (const at::Tensor& part : parts_) pieces.push_back(part[block]);
    use((pieces.size() == 1 ? pieces[0] : at::cat(pieces)).index_select(0, rows_),
        (first + block) * block_width_);
  };
  const int64_t count = rows_.numel();
  const int64_t threads =
      std::max<int64_t>(kScratchBytes / (count * (8 * block_width_ + 12 * count)), 1);
  return context().pool.ForEach(FirstBlockOf(rank + 1) - first, work,
                                context().space.on_host() ? static_cast<int>(threads) : 1);
}

absl::StatusOr<at::Tensor> RobustRule::SumOverBlocks(
    at::IntArrayRef shape, absl::FunctionRef<at::Tensor(const at::Tensor&)> part) {
  const at::Tensor sums = own_.new_zeros(shape, at::kLong);
  absl::Mutex mutex;
  const int64_t parameters = context().layout().parameter_size();
  RETURN_IF_ERROR(ForEachBlock([&](const at::Tensor& block, int64_t first) {
    if (first >= parameters) return;
    const at::Tensor rounded =
        part(block.slice(1, 0, parameters - first)).mul_(kUnit).to(at::kLong);
    const absl::MutexLock lock(mutex);
    sums.add_(rounded);
  }));
  ASSIGN_OR_RETURN(const at::Tensor totals,
                   SumOnHost(context().collective, context().device, sums.view({-1})));
  return totals.to(at::kDouble).div_(kUnit);
}

absl::StatusOr<std::vector<double>> RobustRule::DistancesTo(absl::Span<const double> shares) {
  const double reach = std::inner_product(shares.begin(), shares.end(), norms_.begin(), 0.0);
  if (reach == 0) return norms_;
  // Each distance is taken as a share of its bound, so that none overflows.
  const std::vector<float> scales = ScalesOf(norms_, reach);
  const at::Tensor column = UploadAll(scales, context().device).unsqueeze(1);
  const at::Tensor factors =
      UploadAll(std::vector<float>(shares.begin(), shares.end()), context().device);
  const auto of_block = [&](const at::Tensor& block) {
    return block.sub_(block.t().mv(factors)).mul_(column).square_().sum(1);
  };
  ASSIGN_OR_RETURN(const at::Tensor squares, SumOverBlocks({std::ssize(scales)}, of_block));
  std::vector<double> distances(scales.size());
  for (size_t i = 0; i < scales.size(); ++i)
    distances[i] = std::sqrt(squares.const_data_ptr<double>()[i]) / scales[i];
  return distances;
}

absl::StatusOr<std::vector<double>> RobustRule::InnerProducts() {
  // Rows are brought to norm 1, so that a huge update costs the others no precision.
  const int64_t count = std::ssize(norms_);
  const std::vector<float> scales = ScalesOf(norms_);
  const at::Tensor column = UploadAll(scales, context().device).unsqueeze(1);
  const auto of_block = [&](const at::Tensor& block) {
    block.mul_(column);
    return block.mm(block.t());
  };
  ASSIGN_OR_RETURN(const at::Tensor cosines, SumOverBlocks({count, count}, of_block));
  std::vector<double> products(count * count);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = i; j < count; ++j) {
      products[i * count + j] = products[j * count + i] =
          cosines.const_data_ptr<double>()[i * count + j] / scales[i] / scales[j];
    }
  }
  return products;
}

absl::Status RobustRule::Reduce(absl::FunctionRef<at::Tensor(const at::Tensor&)> rule) {
  return ForEachBlock([&](const at::Tensor& block, int64_t first) {
    result_.narrow(0, first, block_width_).copy_(rule(block));
  });
}

absl::Status RobustRule::Mix(absl::Span<const double> shares) {
  const at::Tensor factors =
      UploadAll(std::vector<float>(shares.begin(), shares.end()), context().device);
  return Reduce([&](const at::Tensor& block) { return block.t().mv(factors); });
}

}  // namespace fedflock
