#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "absl/container/fixed_array.h"
#include "worker/flat/kernels.h"
#include "worker/gossip/host_matrix.h"
#include "worker/gossip/learner_merges.h"
#include "worker/gossip/model_rows.h"
#include "worker/gossip/user_merge.h"
#include "worker/prefetch.h"

namespace fedflock {
namespace {

constexpr int64_t kFloatsInRun = 4096;
// Stays in a core's cache between being written and read.
constexpr int64_t kFloatsAtOnce = int64_t{1} << 16;

class HostRows final : public ModelRows, ResultSink {
 public:
  explicit HostRows(const RowContext& context)
      : context_(context),
        format_(context.format),
        layout_(format_.layout()),
        engine_(*context.engine.engine),
        matrix_(format_.size()) {}

  absl::Status Reserve(int64_t rows) override {
    const at::Tensor& all = matrix_.tensor();
    if (all.defined() && rows <= all.size(0)) return absl::OkStatus();
    RETURN_IF_ERROR(matrix_.Reserve(std::max<int64_t>(rows, 1)));
    states_ = format_.StatesOf(all);
    return absl::OkStatus();
  }

  int64_t rows_at_once() const override { return CeilDiv(kFloatsAtOnce, format_.size()); }

  at::Tensor Read(absl::Span<const int32_t> rows) override {
    at::Tensor values = at::empty({std::ssize(rows), format_.size()}, at::kFloat);
    float* next = values.data_ptr<float>();
    for (const int32_t row : rows) next = std::copy_n(matrix_.Row(row), format_.size(), next);
    return values;
  }

  void Write(absl::Span<const int32_t> rows, const at::Tensor& values) override {
    const float* first = values.const_data_ptr<float>();
    for (int64_t i = 0; i < std::ssize(rows); ++i)
      std::copy_n(first + i * format_.size(), format_.size(), matrix_.Row(rows[i]));
  }

  absl::Status Mix(absl::Span<const RowMix> mixes) override {
    const int64_t nanos = std::ssize(mixes[0].terms) * (20 + format_.size() / 8);
    return context_.pool.ForEachOfCost(std::ssize(mixes), nanos, [&](int /*thread*/, int64_t i) {
      if (i + kPrefetchAhead < std::ssize(mixes)) {
        for (const MixTerm& term : mixes[i + kPrefetchAhead].terms.first(2))
          Prefetch(matrix_.Row(term.row), format_.bytes());
      }
      MixOne(mixes[i]);
    });
  }

  absl::Status Train(absl::Span<const Visit> visits, absl::Span<const int32_t> outs,
                     double lr_factor) override {
    absl::FixedArray<bool> kept(visits.size());
    training_ = {visits, outs, kept.data()};
    ASSIGN_OR_RETURN(const at::Tensor figures,
                     engine_.Train({visits, states_, lr_factor, context_.cancelled}, *this));
    log_.Record(context_.job, visits, figures, kept.data());
    return absl::OkStatus();
  }

  UpdateLog TakeLog() override { return std::exchange(log_, {}); }

  absl::Status Predict(const Table& table, absl::Span<const Query> queries,
                       OutputSink sink) override {
    return engine_.Predict(states_, table, queries, sink);
  }

  absl::StatusOr<Extremes> Largest(absl::Span<const int32_t> rows) override {
    std::vector parts(context_.pool.size(), Extremes(layout_));
    RETURN_IF_ERROR(ForEachRun(rows, [&](int thread, int64_t first, int64_t end) {
      Extremes& largest = parts[thread];
      for (size_t tensor = 0; tensor < largest.magnitudes.size(); ++tensor) {
        const TensorPlace& place = layout_.places()[tensor];
        float magnitude = largest.magnitudes[tensor];
        for (int64_t i = first; i < end && !place.is_integer(); ++i) {
          magnitude = std::max(
              magnitude,
              kernels_.LargestChange(matrix_.Row(rows[i]) + place.offset, nullptr, place.extent));
        }
        largest.magnitudes[tensor] = magnitude;
      }
      for (int64_t i = first; i < end; ++i)
        KeepLarger(format_.IntegersOf(matrix_.Row(rows[i])), largest.integers);
    }));
    for (const Extremes& part : parts) {
      KeepLarger(part.magnitudes.data(), parts[0].magnitudes);
      KeepLarger(part.integers.data(), parts[0].integers);
    }
    return parts[0];
  }

  absl::StatusOr<at::Tensor> SumRounded(absl::Span<const int32_t> rows,
                                        absl::Span<const double> scales) override {
    std::vector<AlignedBuffer<int64_t>> parts(context_.pool.size());
    RETURN_IF_ERROR(ForEachRun(rows, [&](int thread, int64_t first, int64_t end) {
      parts[thread].resize(layout_.float_size());
      for (size_t tensor = 0; tensor < scales.size(); ++tensor) {
        const TensorPlace& place = layout_.places()[tensor];
        for (int64_t i = first; i < end && !place.is_integer(); ++i) {
          kernels_.AddRounded(matrix_.Row(rows[i]) + place.offset, nullptr, scales[tensor],
                              &parts[thread][place.offset], place.extent);
        }
      }
    }));
    at::Tensor sums = at::zeros({layout_.float_size()}, at::kLong);
    for (AlignedBuffer<int64_t>& part : parts)
      kernels_.MoveSums(part.data(), sums.data_ptr<int64_t>(), std::ssize(part));
    return sums;
  }

  absl::StatusOr<std::vector<double>> SquaredDistances(absl::Span<const int32_t> rows,
                                                       const at::Tensor& mean) override {
    std::vector<double> squares(rows.size());
    const float* centre = mean.const_data_ptr<float>();
    const int64_t rest = format_.private_end();
    RETURN_IF_ERROR(ForEachRun(rows, [&](int /*thread*/, int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        const float* row = matrix_.Row(rows[i]);
        squares[i] =
            kernels_.SquaredDistance(row + rest, centre + rest, layout_.parameter_size() - rest);
        if (rest > 0) squares[i] += kernels_.SquaredDistance(row, centre, format_.private_begin());
      }
    }));
    return squares;
  }

 private:
  template <typename T>
  static void KeepLarger(const T* values, std::vector<T>& largest) {
    for (T& value : largest) value = std::max(value, *values++);
  }

  // Hands out the positions in `rows` in runs that fit a core's cache. The rows lie anywhere, so a
  // run's are asked for together.
  absl::Status ForEachRun(absl::Span<const int32_t> rows,
                          absl::FunctionRef<void(int thread, int64_t first, int64_t end)> use) {
    const int64_t run = CeilDiv(kFloatsInRun, format_.size());
    return context_.pool.ForEachOfCost(
        CeilDiv(std::ssize(rows), run), run * format_.size() / 4, [&](int thread, int64_t number) {
          const absl::Span<const int32_t> some = rows.subspan(number * run, run);
          for (const int32_t row : some) Prefetch(matrix_.Row(row), format_.bytes());
          use(thread, number * run, number * run + std::ssize(some));
        });
  }

  void Add(int /*thread*/, const Positions& positions, const ModelState& result) override {
    const int64_t position = positions.host[0];
    const float* floats = result.floats.const_data_ptr<float>();
    float* out = matrix_.Row(training_.outs[position]);
    training_.kept[position] =
        std::isfinite(kernels_.LargestChange(floats, nullptr, layout_.float_size()));
    if (!training_.kept[position])
      return Copy(matrix_.Row(training_.visits[position].start_row), out);
    std::copy_n(floats, layout_.float_size(), out);
    std::copy_n(result.integers.const_data_ptr<int64_t>(), layout_.integer_size(),
                format_.IntegersOf(out));
  }

  void Copy(const float* row, float* out) const {
    if (row != out) std::copy_n(row, format_.size(), out);
  }

  void MixOne(const RowMix& mix) const {
    using enum MixRule::Kind;
    const MixRule& rule = mix.rule;
    if (rule.kind == kSum) return Sum(mix);
    if (rule.kind == kUser) return MergeByUser(mix);
    float* out = matrix_.Row(mix.out);
    const float* other = matrix_.Row(mix.terms[1].row);
    Copy(matrix_.Row(mix.terms[0].row), out);
    if (rule.kind == kByItem) return MergeItems(context_.job, layout_, other, out);
    if (rule.kind == kAlign) return AlignCentroids(layout_, other, out);
    if (rule.kind == kPart) return SumAt(format_.PartOffsets(rule.key), mix);
    SumAt(format_.SampleOffsets(rule.node, rule.key), mix);
  }

  void MergeByUser(const RowMix& mix) const {
    const auto term = [&](int index) {
      return HostView(matrix_.Row(mix.terms[index].row), {1, format_.size()}, at::kFloat);
    };
    const at::Tensor parameters = user_merge_.value().Parameters({mix}, term(0), term(1));
    Sum(mix);
    std::copy_n(parameters.const_data_ptr<float>(), parameters.numel(), matrix_.Row(mix.out));
  }

  void Sum(const RowMix& mix) const {
    float* out = matrix_.Row(mix.out);
    float* sum = matrix_.Row(mix.terms[0].row);
    float sum_weight = mix.terms[0].weight;
    const int64_t begin = format_.private_begin();
    const int64_t end = format_.private_end();
    if (sum != out) std::copy(sum + begin, sum + end, out + begin);
    for (const auto& [row, weight] : mix.terms.subspan(1)) {
      float* term = matrix_.Row(row);
      if (begin > 0) kernels_.Blend(sum, sum_weight, term, weight, out, begin);
      kernels_.Blend(sum + end, sum_weight, term + end, weight, out + end,
                     layout_.float_size() - end);
      for (int64_t i = 0; i < layout_.integer_size(); ++i) {
        format_.IntegersOf(out)[i] =
            std::max(format_.IntegersOf(sum)[i], format_.IntegersOf(term)[i]);
      }
      sum = out;
      sum_weight = 1;
    }
  }

  // An offset may come twice, so all are read before any is written.
  void SumAt(absl::Span<const int32_t> offsets, const RowMix& mix) const {
    float* out = matrix_.Row(mix.out);
    const float* other = matrix_.Row(mix.terms[1].row);
    absl::FixedArray<float> sums(offsets.size());
    for (size_t i = 0; i < offsets.size(); ++i)
      sums[i] = out[offsets[i]] * mix.terms[0].weight + other[offsets[i]] * mix.terms[1].weight;
    for (size_t i = 0; i < offsets.size(); ++i) out[offsets[i]] = sums[i];
  }

  const RowContext context_;
  const RowFormat& format_;
  const StateLayout& layout_;
  Engine& engine_;
  const FlatKernels& kernels_ = FlatKernels::Get();
  const std::optional<UserMerge> user_merge_ = UserMerge::Of(context_);
  HostMatrix matrix_;
  ModelState states_;
  // Good during `Train`.
  struct {
    absl::Span<const Visit> visits;
    absl::Span<const int32_t> outs;
    bool* kept = nullptr;
  } training_;
  UpdateLog log_;
};

}  // namespace

std::unique_ptr<ModelRows> MakeHostRows(const RowContext& context) {
  return std::make_unique<HostRows>(context);
}

}  // namespace fedflock
