#include "common/gossip/churn.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "common/data/stored_vectors.h"
#include "common/random.h"

namespace fedflock {
namespace {

absl::Span<const int64_t> BoundsOf(const ChurnTrace& trace, int64_t node) {
  return absl::MakeSpan(trace.bounds)
      .subspan(2 * trace.offsets[node], 2 * (trace.offsets[node + 1] - trace.offsets[node]));
}

bool IsValid(const ChurnTrace& trace, int64_t nodes) {
  if (trace.bounds.size() % 2 != 0 ||
      !AreOffsets(trace.offsets, nodes, std::ssize(trace.bounds) / 2)) {
    return false;
  }
  for (int64_t node = 0; node < nodes; ++node) {
    if (!std::ranges::is_sorted(BoundsOf(trace, node))) return false;
  }
  return std::ranges::all_of(trace.bounds, [](int64_t tick) { return tick >= 0; });
}

class TracedChurn : public Churn {
 public:
  TracedChurn(ChurnTrace trace, bool repeat)
      : trace_(std::move(trace)), period_(repeat ? trace_.End() : 0) {}

  bool IsPresent(int32_t node, int64_t tick) override {
    const absl::Span<const int64_t> bounds = BoundsOf(trace_, node);
    const auto* next = std::ranges::upper_bound(bounds, period_ > 0 ? tick % period_ : tick);
    return (next - bounds.begin()) % 2 == 1;
  }

  int64_t NextChange(int32_t node, int64_t tick) override {
    const absl::Span<const int64_t> bounds = BoundsOf(trace_, node);
    const bool present = IsPresent(node, tick);
    int64_t start = period_ > 0 ? tick - tick % period_ : 0;
    // A bound changes nothing where its stretch is empty, or goes on in the next period.
    for (int laps = period_ > 0 ? 2 : 1; laps > 0; --laps, start += period_) {
      for (const auto* next = std::ranges::upper_bound(bounds, tick - start); next != bounds.end();
           ++next) {
        if (IsPresent(node, start + *next) != present) return start + *next;
      }
    }
    return kNever;
  }

 private:
  ChurnTrace trace_;
  int64_t period_;
};

// Draws each node's stretches as its time passes.
class DrawnChurn : public Churn {
 public:
  // With no `sigma`, lengths are exponential.
  DrawnChurn(double mean_online, double mean_offline, std::optional<double> sigma, int64_t nodes,
             int64_t seed)
      : mean_online_(mean_online), mean_offline_(mean_offline), sigma_(sigma) {
    stretches_.reserve(nodes);
    for (int64_t node = 0; node < nodes; ++node) {
      Stretch stretch{RandomStream(seed, Purpose::kChurn, {node})};
      stretch.online = stretch.random.Uniform() < mean_online / (mean_online + mean_offline);
      stretch.end = DrawLength(stretch);
      stretches_.push_back(stretch);
    }
  }

  bool IsPresent(int32_t node, int64_t tick) override {
    Stretch& stretch = stretches_[node];
    while (tick >= stretch.end) {
      stretch.online = !stretch.online;
      stretch.end += DrawLength(stretch);
    }
    return stretch.online;
  }

  int64_t NextChange(int32_t node, int64_t tick) override {
    IsPresent(node, tick);
    return stretches_[node].end;
  }

 private:
  struct Stretch {
    RandomStream random;
    int64_t end = 0;
    bool online = false;
  };

  int64_t DrawLength(Stretch& stretch) const {
    // Longer than any run, and short enough that its end does not overflow.
    constexpr double kLongest = 1e18;
    const double mean = stretch.online ? mean_online_ : mean_offline_;
    const double factor = sigma_
                              ? std::exp(*sigma_ * stretch.random.Normal() - *sigma_ * *sigma_ / 2)
                              : -std::log(stretch.random.Uniform());
    return std::llround(std::clamp(mean * factor, 1.0, kLongest));
  }

  double mean_online_;
  double mean_offline_;
  std::optional<double> sigma_;
  std::vector<Stretch> stretches_;
};

}  // namespace

int64_t ChurnTrace::End() const { return bounds.empty() ? 0 : std::ranges::max(bounds); }

absl::StatusOr<std::string> ChurnTrace::Put(const BlobStore& blobs) const {
  TensorFile file;
  file.tensors = {{"offsets", VectorView(offsets)}, {"bounds", VectorView(bounds)}};
  return PutTensors(file, blobs);
}

absl::StatusOr<ChurnTrace> ChurnTrace::Load(const std::string& hash, int64_t nodes,
                                            const BlobStore& blobs) {
  ASSIGN_OR_RETURN(const MappedFile blob, blobs.Map(hash));
  const absl::StatusOr<TensorFile> file = ParseSafetensors(blob.bytes());
  ChurnTrace trace;
  if (!file.ok() || !FindVector(*file, "offsets", trace.offsets) ||
      !FindVector(*file, "bounds", trace.bounds) || !IsValid(trace, nodes)) {
    return absl::DataLossError(
        absl::StrCat("blob ", hash, " is no churn trace of ", nodes, " nodes"));
  }
  return trace;
}

std::unique_ptr<Churn> Churn::Make(const pb::Churn& options, int64_t nodes, int64_t seed,
                                   ChurnTrace trace) {
  if (options.has_exponential()) {
    const pb::Churn::Exponential& lengths = options.exponential();
    return std::make_unique<DrawnChurn>(lengths.mean_online(), lengths.mean_offline(), std::nullopt,
                                        nodes, seed);
  }
  if (options.has_lognormal()) {
    const pb::Churn::Lognormal& lengths = options.lognormal();
    return std::make_unique<DrawnChurn>(lengths.mean_online(), lengths.mean_offline(),
                                        lengths.sigma(), nodes, seed);
  }
  if (options.has_trace()) {
    return std::make_unique<TracedChurn>(std::move(trace), options.trace().repeat());
  }
  return nullptr;
}

}  // namespace fedflock
