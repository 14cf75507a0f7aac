#pragma once

#include "worker/kernels/value.cuh"

namespace fedflock::kernels {

// Writes the batch's examples, which come in PyTorch's order with `kBytes` for each feature. A
// thread takes `kRun` values.
template <ValueShape kOut, int kBytes, bool kScales, int kRun>
struct Gather : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Out = Value<kOut>;
    constexpr int kFeatures = Out::kPixels * Out::kChannels;
    const unsigned index = ThreadInRow() * kRun;
    const int row = index / Out::kSize;
    if (row >= RowCount(arguments)) return;
    const int64_t first = kFeatures * (kScales ? arguments.row_numbers[GridRow()][row]
                                               : int64_t{GridRow()} * arguments.width + row);
    const auto read = [&]<int kCount>(int feature) {
      const auto x = Floats<kCount>::template Load<kBytes>(arguments.examples, first + feature);
      if (!kScales) return x;
      return (x - Floats<kCount>::Load(arguments.shift, feature)) *
             Floats<kCount>::Load(arguments.scale, feature);
    };
    const Out out(arguments, arguments.out);
    const unsigned place = index % Out::kSize;
    if constexpr ((Out::kPixels == 1 || Out::kPitch == 1) && kFeatures % kRun == 0) {
      if (place < kFeatures) out.Write(index, read.template operator()<kRun>(place));
    } else {
      out.Write(index, Floats<kRun>::Of([&](int i) {
                  const unsigned channel = (place + i) % Out::kPitch;
                  if (channel >= Out::kChannels) return 0.0F;
                  return read.template operator()<1>(channel * Out::kPixels +
                                                     (place + i) / Out::kPitch)[0];
                }));
    }
  }
};

struct ValueAndSlope {
  float value;
  float slope;
};

FEDFLOCK_INLINE float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <int kFunction>
FEDFLOCK_INLINE ValueAndSlope Activated(float x) {
  if constexpr (kFunction == kTanh) {
    const float y = tanhf(x);
    return {y, 1 - y * y};
  } else if constexpr (kFunction == kSigmoid) {
    const float y = Sigmoid(x);
    return {y, y * (1 - y)};
  } else if constexpr (kFunction == kGelu) {
    constexpr float kRootHalf = 0.70710678F;
    constexpr float kNormalPeak = 0.39894228F;
    const float below = 0.5F * (1 + erff(x * kRootHalf));
    return {x * below, below + x * kNormalPeak * expf(-0.5F * x * x)};
  } else if constexpr (kFunction == kGeluTanh) {
    constexpr float kRootTwoOverPi = 0.79788456F;
    constexpr float kCubic = 0.044715F;
    const float t = tanhf(kRootTwoOverPi * x * (1 + kCubic * x * x));
    return {0.5F * x * (1 + t),
            0.5F * (1 + t + x * (1 - t * t) * kRootTwoOverPi * (1 + 3 * kCubic * x * x))};
  } else {
    return {x, 1};
  }
}

// out = function(in), plus the addend if it has any channels.
template <ValueShape kIn, ValueShape kAddend, ValueShape kOut, int kFunction>
struct Pointwise : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Out = Value<kOut>;
    const unsigned index = ThreadInRow() * 4;
    if (index >= RowCount(arguments) * Out::kSize) return;
    const Floats<4> x = Value<kIn>(arguments, arguments.in).template Read<4>(index);
    auto y = Floats<4>::Of([&](int i) {
      return index % Out::kPitch + i < Out::kChannels ? Activated<kFunction>(x[i]).value : 0.0F;
    });
    if constexpr (kAddend.channels > 0)
      y = y + Value<kAddend>(arguments, arguments.addend).template Read<4>(index);
    Out(arguments, arguments.out).Write(index, y);
  }
};

template <ValueShape kIn, ValueShape kOut, int kFunction, bool kAdds>
struct PointwiseGradient : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    const unsigned index = ThreadInRow() * 4;
    if (index >= RowCount(arguments) * Value<kIn>::kSize) return;
    const Value<kIn> in(arguments, arguments.in);
    const Floats<4> x = in.template Read<4>(index);
    const Floats<4> dy = Value<kOut>(arguments, arguments.out).template ReadGradient<4>(index);
    in.template WriteGradient<kAdds>(index, in.Back(index, Floats<4>::Of([&](int i) {
                                                      return dy[i] *
                                                             Activated<kFunction>(x[i]).slope;
                                                    })));
  }
};

// A warp takes a row, and writes the gradient of the batch's mean loss.
template <ValueShape kIn, int kLoss>
struct Loss : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    constexpr int kCount = Value<kIn>::kChannels;
    const int row = ThreadInRow() / kWarpSize;
    const int rows = RowCount(arguments);
    if (row >= rows) return;
    const Value<kIn> in(arguments, arguments.in);
    const int first = row * Value<kIn>::kSize;
    const float* targets = arguments.targets[arguments.row_numbers[GridRow()][row]];
    const auto output = [&](int i) { return in.template Read<1>(first + i)[0]; };

    float top = FloatOf(0xff800000);
    float total = 0;
    if constexpr (kLoss == kCrossEntropy) {
      for (int i = Lane(); i < kCount; i += kWarpSize) top = fmaxf(top, output(i));
      FEDFLOCK_UNROLL
      for (int mask = 1; mask < kWarpSize; mask *= 2)
        top = fmaxf(top, FloatOf(Exchange(BitsOf(top), mask)));
      for (int i = Lane(); i < kCount; i += kWarpSize) total += expf(output(i) - top);
      total = WarpSum(total);
    }
    float loss = 0;
    for (int i = Lane(); i < kCount; i += kWarpSize) {
      const float x = output(i);
      float slope = 0;
      if constexpr (kLoss == kCrossEntropy) {
        const bool right = i == static_cast<int>(targets[0]);
        if (right) loss = logf(total) - (x - top);
        slope = expf(x - top) / total - (right ? 1.0F : 0.0F);
      } else if constexpr (kLoss == kSquaredError) {
        loss += (x - targets[i]) * (x - targets[i]) / kCount;
        slope = 2 * (x - targets[i]) / kCount;
      } else {
        loss += (fmaxf(x, 0) - x * targets[i] + log1pf(expf(-fabsf(x)))) / kCount;
        slope = (Sigmoid(x) - targets[i]) / kCount;
      }
      in.template WriteGradient<false>(first + i, in.Back(first + i, Floats<1>{slope / rows}));
    }
    loss = WarpSum(loss);
    if (Lane() == 0) arguments.losses[GridRow()][row] += loss;
  }
};

}  // namespace fedflock::kernels
