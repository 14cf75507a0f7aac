#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "absl/container/fixed_array.h"
#include "worker/flat/kernels.h"
#include "worker/gossip/host_matrix.h"
#include "worker/gossip/learner_merges.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {
namespace {

// What stays in a core's cache through several passes.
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
    return context_.pool.ForEachOfCost(std::ssize(mixes), nanos,
                                       [&](int /*thread*/, int64_t i) { MixOne(mixes[i]); });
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

 private:
  void Add(int /*thread*/, const at::Tensor& positions, const ModelState& result) override {
    const int64_t position = *positions.const_data_ptr<int64_t>();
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
    float* out = matrix_.Row(mix.out);
    const float* other = matrix_.Row(mix.terms[1].row);
    Copy(matrix_.Row(mix.terms[0].row), out);
    if (rule.kind == kByItem) return MergeItems(context_.job, layout_, other, out);
    if (rule.kind == kAlign) return AlignCentroids(layout_, other, out);
    if (rule.kind == kPart) return SumAt(format_.PartOffsets(rule.key), mix);
    SumAt(format_.SampleOffsets(rule.node, rule.key), mix);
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
