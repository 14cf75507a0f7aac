#pragma once

#include "worker/kernels/value.cuh"

// Batch, group and layer norm. A block takes the values that share their statistics, which the
// scratch keeps for the way back: a mean and an inverse deviation for each group, or each channel.
namespace fedflock::kernels {

template <ValueShape kIn, NormShape kNorm>
class NormSet {
 public:
  using In = Value<kIn>;
  static constexpr int kRun = kNorm.run(In::kChannels);
  using Run = Floats<kRun>;
  static constexpr bool kByBatch = kNorm.groups == 0;
  static constexpr int kGroups = kByBatch ? In::kChannels / kRun : kNorm.groups;
  static constexpr int kGroupChannels = In::kChannels / kGroups;

  // A block's set is one row's group, or for batch norm, `kRun` channels of every row.
  FEDFLOCK_INLINE NormSet(const LayerArguments& arguments, int rows)
      : arguments_(arguments),
        row_(BlockInRow() / kGroups),
        channel_(BlockInRow() % kGroups * kGroupChannels),
        pixels_(In::kPixels * (kByBatch ? rows : 1)) {}

  FEDFLOCK_INLINE int row() const { return row_; }
  FEDFLOCK_INLINE int channel() const { return channel_; }
  FEDFLOCK_INLINE float count() const { return pixels_ * (kByBatch ? 1 : kGroupChannels); }

  // Calls `use` with the index of each of this thread's runs.
  template <typename Use>
  FEDFLOCK_INLINE void ForEach(Use use) const {
    constexpr int kRuns = kGroupChannels / kRun;
    FEDFLOCK_UNROLL_SOME
    for (unsigned i = ThreadInBlock(); i < pixels_ * kRuns; i += kNormThreads)
      use(row_ * In::kSize + i / kRuns * In::kPitch + channel_ + i % kRuns * kRun);
  }
  // Of what the block's threads have summed.
  FEDFLOCK_INLINE Run Mean(Run sums) const {
    float all = 0;
    FEDFLOCK_UNROLL
    for (int i = 0; i < kRun; ++i) all += sums[i];
    if constexpr (!kByBatch) all = BlockSum(all);
    return Run::Of([&](int i) { return (kByBatch ? BlockSum(sums[i]) : all) / count(); });
  }

  // In a fixed order, with the same bits for every thread.
  static FEDFLOCK_INLINE float BlockSum(float value) {
    auto* of_warps = reinterpret_cast<float*>(SharedMemory());
    value = WarpSum(value);
    if (Lane() == 0) of_warps[ThreadInBlock() / kWarpSize] = value;
    AwaitBlock();
    float sum = 0;
    FEDFLOCK_UNROLL
    for (int warp = 0; warp < kNormThreads / kWarpSize; ++warp) sum += of_warps[warp];
    AwaitBlock();
    return sum;
  }

  static FEDFLOCK_INLINE float* Statistics(const LayerArguments& arguments, int row, int channel) {
    return arguments.scratch[GridRow()] +
           2 * (kByBatch ? channel : row * kGroups + channel / kGroupChannels);
  }
  // 0 for the means and 1 for the inverse deviations.
  static FEDFLOCK_INLINE Run Statistic(const LayerArguments& arguments, int row, int channel,
                                       int which) {
    return Run::Of(
        [&](int i) { return Statistics(arguments, row, kByBatch ? channel + i : channel)[which]; });
  }
  static FEDFLOCK_INLINE int AffineIndex(unsigned index) {
    return index / In::kPitch % In::kPixels * kNorm.affine_stride + index % In::kPitch;
  }
  FEDFLOCK_INLINE Run Scaled(Run values, int index) const {
    return arguments_.weight.first == nullptr
               ? values
               : values * Run::Load(arguments_.weight[GridRow()], AffineIndex(index));
  }

 private:
  const LayerArguments& arguments_;
  const int row_;
  const int channel_;
  const int pixels_;
};

template <ValueShape kIn, ValueShape kOut, NormShape kNorm>
struct Norm : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Set = NormSet<kIn, kNorm>;
    using Run = typename Set::Run;
    const int rows = RowCount(arguments);
    const Set set(arguments, rows);
    if (set.row() >= rows) return;
    const Value<kIn> in(arguments, arguments.in);
    const auto x = [&](int index) { return in.template Read<Set::kRun>(index); };
    Run sums{};
    set.ForEach([&](int index) { sums = sums + x(index); });
    const Run mean = set.Mean(sums);
    sums = {};
    set.ForEach([&](int index) { sums = sums + (x(index) - mean) * (x(index) - mean); });
    const Run variance = set.Mean(sums);
    const Run inverse = Run::Of([&](int i) { return 1 / sqrtf(variance[i] + arguments.eps); });

    const Value<kOut> out(arguments, arguments.out);
    set.ForEach([&](int index) {
      const Run y = set.Scaled((x(index) - mean) * inverse, index);
      out.Write(index, arguments.bias.first == nullptr
                           ? y
                           : y + Run::Load(arguments.bias[GridRow()], Set::AffineIndex(index)));
    });
    if (ThreadInBlock() > 0) return;
    FEDFLOCK_UNROLL
    for (int i = 0; i < (Set::kByBatch ? Set::kRun : 1); ++i) {
      Floats<2>{mean[i], inverse[i]}.Store(Set::Statistics(arguments, set.row(), set.channel() + i),
                                           0);
    }
    if (arguments.running_mean.first == nullptr) return;
    const auto track = [&](float* running, const Run& measured) {
      (Run::Load(running, set.channel()) * (1 - arguments.momentum) + measured * arguments.momentum)
          .Store(running, set.channel());
    };
    track(arguments.running_mean[GridRow()], mean);
    track(arguments.running_variance[GridRow()], variance * (set.count() / (set.count() - 1)));
  }
};

// With z the normalised value and g its gradient, dx = (g - mean(g) - z mean(g z)) / deviation.
template <ValueShape kIn, ValueShape kOut, NormShape kNorm, bool kAdds>
struct NormGradient : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Set = NormSet<kIn, kNorm>;
    using Run = typename Set::Run;
    const int rows = RowCount(arguments);
    const Set set(arguments, rows);
    if (set.row() >= rows) return;
    const Value<kIn> in(arguments, arguments.in);
    const Value<kOut> out(arguments, arguments.out);
    const Run mean = Set::Statistic(arguments, set.row(), set.channel(), 0);
    const Run inverse = Set::Statistic(arguments, set.row(), set.channel(), 1);
    const auto z = [&](int index) { return (in.template Read<Set::kRun>(index) - mean) * inverse; };
    const auto g = [&](int index) {
      return set.Scaled(out.template ReadGradient<Set::kRun>(index), index);
    };
    Run gradients{};
    Run products{};
    set.ForEach([&](int index) {
      gradients = gradients + g(index);
      products = products + g(index) * z(index);
    });
    gradients = set.Mean(gradients);
    products = set.Mean(products);
    set.ForEach([&](int index) {
      in.template WriteGradient<kAdds>(
          index, in.Back(index, (g(index) - gradients - z(index) * products) * inverse));
    });
  }
};

// A block takes one run of the scales and of the shifts.
template <ValueShape kIn, ValueShape kOut, NormShape kNorm>
struct AffineGradient : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Set = NormSet<kIn, kNorm>;
    using Run = typename Set::Run;
    using In = Value<kIn>;
    // The pixels of a row that share a scale.
    constexpr int kShared = kNorm.affine_stride == 0 ? In::kPixels : 1;
    const int channel = BlockInRow() * Set::kRun % In::kChannels;
    const int first = BlockInRow() * Set::kRun / In::kChannels * In::kPitch + channel;
    const In in(arguments, arguments.in);
    const Value<kOut> out(arguments, arguments.out);
    const unsigned count = RowCount(arguments) * kShared;
    Run scales{};
    Run shifts{};
    FEDFLOCK_UNROLL_SOME
    for (unsigned i = ThreadInBlock(); i < count; i += kNormThreads) {
      const int row = i / kShared;
      const int index = first + row * In::kSize + i % kShared * In::kPitch;
      const Run dy = out.template ReadGradient<Set::kRun>(index);
      scales = scales + dy * Set::Statistic(arguments, row, channel, 1) *
                            (in.template Read<Set::kRun>(index) -
                             Set::Statistic(arguments, row, channel, 0));
      shifts = shifts + dy;
    }
    const auto learn = [&](const Rows<float>& targets, const Run& sums) {
      const Run gradient = Run::Of([&](int i) { return Set::BlockSum(sums[i]); });
      if (ThreadInBlock() > 0 || targets.first == nullptr) return;
      float* target = targets[GridRow()] + Set::AffineIndex(first);
      Learning{arguments}(target, gradient).Store(target, 0);
    };
    learn(arguments.weight_target, scales);
    learn(arguments.bias_target, shifts);
  }
};

}  // namespace fedflock::kernels
