#include "worker/engine/native/product.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <functional>

#include "common/random.h"
#include "worker/device/cpu.h"
#include "worker/engine/native/pointwise.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

using Maker = std::function<std::unique_ptr<Layer>(const ProductSpec&)>;

// The operands of a product, and its results by the definition.
class Problem {
 public:
  Problem(const ProductSpec& spec, int64_t rows, RandomStream& random)
      : spec_(spec),
        rows_(rows),
        x_(Images(spec.in, random)),
        dy_(Images(spec.out, random)),
        weight_(spec.weight_size()),
        bias_(RoundUp(spec.out.channels, kLineFloats)) {
    const int64_t one_in = 1 + 3 * random.Below(3);
    for (float& value : dy_) value = random.Below(one_in) == 0 ? value : 0;
    for (int64_t out = 0; out < spec.out.channels; ++out) {
      bias_[out] = Draw(random);
      ForEachTap(out, [&](int64_t, int64_t, int64_t, int64_t at) { weight_[at] = Draw(random); });
    }
  }

  // The weights are updated in place, as in plain SGD, and gaps must stay zero.
  void Check(Layer& layer) const {
    // Only a first layer has pixels that are not whole vectors.
    const bool first = spec_.in.pitch % VectorLanes() != 0;
    constexpr float kScale = -0.5F;
    FloatBuffer scratch(layer.scratch_floats(), NAN);
    FloatBuffer weight = weight_;
    FloatBuffer bias = bias_;
    FloatBuffer dy = dy_;
    FloatBuffer y(dy_.size());
    FloatBuffer dx(x_.size(), NAN);
    const Pass pass{.rows = rows_,
                    .weight = weight.data(),
                    .bias = bias.data(),
                    .weight_target = weight.data(),
                    .bias_target = bias.data(),
                    .scale = kScale,
                    .scratch = scratch.data()};
    layer.Forward(pass, x_.data(), y.data());
    layer.Backward(pass, x_.data(), y.data(), dy.data(), first ? nullptr : dx.data());

    std::vector<double> true_y(y.size());
    std::vector<double> true_dx(dx.size());
    std::vector<double> true_weight(weight_.begin(), weight_.end());
    std::vector<double> true_bias(bias_.begin(), bias_.end());
    for (int64_t pixel = 0; pixel < rows_ * spec_.out.pixels(); ++pixel) {
      const int64_t row = pixel / spec_.out.pixels();
      const int64_t top = pixel % spec_.out.pixels() / spec_.out.image.width * spec_.stride.height -
                          spec_.padding.height;
      const int64_t left = pixel % spec_.out.image.width * spec_.stride.width - spec_.padding.width;
      for (int64_t out = 0; out < spec_.out.channels; ++out) {
        const int64_t o = pixel * spec_.out.pitch + out;
        true_y[o] = bias_[out];
        true_bias[out] += kScale * dy_[o];
        ForEachTap(out, [&](int64_t in, int64_t down, int64_t across, int64_t at) {
          const int64_t iy = top + down * spec_.dilation.height;
          const int64_t ix = left + across * spec_.dilation.width;
          if (iy < 0 || ix < 0 || iy >= spec_.in.image.height || ix >= spec_.in.image.width) return;
          const int64_t i =
              row * spec_.in.size() + (iy * spec_.in.image.width + ix) * spec_.in.pitch + in;
          true_y[o] += x_[i] * weight_[at];
          true_dx[i] += dy_[o] * weight_[at];
          true_weight[at] += kScale * dy_[o] * x_[i];
        });
        if (spec_.relu) true_y[o] = std::max(true_y[o], 0.0);
      }
    }
    ExpectClose("y", y, true_y);
    if (!first) ExpectClose("dx", dx, true_dx);
    ExpectClose("weight", weight, true_weight);
    ExpectClose("bias", bias, true_bias);
  }

 private:
  // Exact in bf16, so one reference serves both precisions.
  static float Draw(RandomStream& random) {
    return static_cast<float>(random.Below(255) - 127) / 128;
  }

  static void ExpectClose(const char* name, const FloatBuffer& actual,
                          const std::vector<double>& expected) {
    double largest = 1;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(actual[i] - expected[i]) <= 1e-5 * largest) continue;
      FAIL() << name << "[" << i << "] is " << actual[i] << ", not " << expected[i];
    }
  }

  FloatBuffer Images(const Geometry& geometry, RandomStream& random) const {
    FloatBuffer values(rows_ * geometry.size());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = i % geometry.pitch < geometry.channels ? Draw(random) : 0;
    return values;
  }

  template <typename Visit>
  void ForEachTap(int64_t out, Visit visit) const {
    const int32_t* offset = &offsets_[out * spec_.taps()];
    for (int64_t in = 0; in < spec_.in.channels; ++in) {
      for (int64_t y = 0; y < spec_.kernel.height; ++y) {
        for (int64_t x = 0; x < spec_.kernel.width; ++x) {
          visit(in, y, x, *offset++);
        }
      }
    }
  }

  ProductSpec spec_;
  std::vector<int32_t> offsets_ = TensorPlace{spec_.WeightArrangement()}.Offsets();
  int64_t rows_;
  FloatBuffer x_;
  FloatBuffer dy_;
  FloatBuffer weight_;
  FloatBuffer bias_;
};

// Checks seeded random shapes with every instruction set that this CPU has. `shape` sets the spec's
// channels, input image and window.
void CheckShapes(int count, int64_t max_rows,
                 const std::function<void(RandomStream&, ProductSpec&)>& shape, const Maker& make) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int seed = 0; seed < count; ++seed) {
      SCOPED_TRACE(absl::StrCat(hwy::TargetName(target), ", seed ", seed));
      RandomStream random(seed, Purpose::kShuffle);
      ProductSpec spec{.relu = seed % 2 == 0, .max_rows = 1 + random.Below(max_rows)};
      shape(random, spec);
      for (const auto axis : {&Extent::height, &Extent::width}) {
        const int64_t reach = spec.dilation.*axis * (spec.kernel.*axis - 1) + 1;
        spec.in.image.*axis =
            std::max(spec.in.image.*axis, spec.blocked ? reach - 2 * spec.padding.*axis : reach);
        spec.out.image.*axis =
            (spec.in.image.*axis + 2 * spec.padding.*axis - reach) / spec.stride.*axis + 1;
      }
      for (Geometry* side : {&spec.in, &spec.out})
        if (side->pitch == 0) side->pitch = RoundUp(side->channels, VectorLanes());
      const std::unique_ptr<Layer> layer = make(spec);
      Problem(spec, spec.max_rows, random).Check(*layer);
      Problem(spec, 1 + random.Below(spec.max_rows), random).Check(*layer);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

Extent Between(RandomStream& random, int64_t low, int64_t high) {
  return {low + random.Below(high - low + 1), low + random.Below(high - low + 1)};
}

void AnyWindow(RandomStream& random, ProductSpec& spec) {
  spec.kernel = Between(random, 1, 4);
  spec.stride = Between(random, 1, 3);
  spec.padding = Between(random, 0, 2);
  spec.dilation = Between(random, 1, 2);
}

TEST(Product, DirectMatchesTheDefinition) {
  CheckShapes(
      25, 5,
      [](RandomStream& random, ProductSpec& spec) {
        spec.in = {Between(random, 1, 9), 1 + random.Below(20)};
        spec.out.channels = 1 + random.Below(90);
        AnyWindow(random, spec);
      },
      MakeDirectProduct);
}

TEST(Product, SparseBackwardMatchesTheDefinition) {
  CheckShapes(
      12, 3,
      [](RandomStream& random, ProductSpec& spec) {
        spec.in = {Between(random, 1, 20), 1 + random.Below(40)};
        if (random.Below(3) == 0) spec.in.pitch = spec.in.channels = 1 + random.Below(3);
        spec.out.channels = 1 + random.Below(70);
        AnyWindow(random, spec);
        spec.kernel = Between(random, 1, 6);
        spec.dilation = {};
      },
      [](const ProductSpec& spec) {
        return WithSparseBackward(spec, MakeDirectProduct(spec), /*cost=*/INFINITY);
      });
}

TEST(Product, DenseMatchesTheDefinition) {
  CheckShapes(
      16, 130,
      [](RandomStream& random, ProductSpec& spec) {
        spec.in = random.Below(2) == 0 ? Geometry{{}, 64 + random.Below(1500)}
                                       : Geometry{Between(random, 2, 4), 32};
        spec.out.channels = 1 + random.Below(50);
        spec.kernel = spec.in.image;
        spec.linear = true;
      },
      MakeDenseProduct);
}

TEST(Product, WinogradMatchesTheDefinition) {
  CheckShapes(
      12, 12,
      [](RandomStream& random, ProductSpec& spec) {
        spec.in = {Between(random, 3, 14), 1 + random.Below(24)};
        spec.out.channels = 1 + random.Below(24);
        spec.kernel = {3, 3};
        spec.padding = Between(random, 0, 2);
      },
      MakeWinogradConvolution);
}

// Two blocks on each side take long, so only a 2x2 image has them.
void BlockedShape(RandomStream& random, Extent image, ProductSpec& spec) {
  const int64_t blocks = image == Extent{2, 2} ? 2 : 1;
  spec.in = {image, kBlockChannels * (blocks + random.Below(blocks))};
  spec.out.channels = kBlockChannels * blocks;
  spec.blocked = true;
}

TEST(Product, TapsMatchTheDefinition) {
  CheckShapes(
      4, 3,
      [](RandomStream& random, ProductSpec& spec) {
        BlockedShape(random, spec.relu ? Between(random, 1, 3) : Extent{2, 2}, spec);
        spec.kernel = Between(random, 1, 3);
        spec.stride = Between(random, 1, 2);
        spec.padding = Between(random, 0, 1);
        spec.dilation = Between(random, 1, 2);
      },
      MakeTapConvolution);
}

TEST(Product, BlockedWinogradMatchesTheDefinition) {
  for (const int64_t tile : {2, 3, 4}) {
    CheckShapes(
        tile == 2 ? 1 : 2, 2,
        [&](RandomStream& random, ProductSpec& spec) {
          BlockedShape(random, tile == 2 ? Extent{2, 2} : Between(random, 3, 5), spec);
          spec.kernel = {3, 3};
          spec.padding = tile == 2 ? Extent{1, 1} : Between(random, 0, 2);
        },
        [&](const ProductSpec& spec) { return MakeBlockedWinograd(spec, tile); });
  }
}

void DnnlShape(RandomStream& random, ProductSpec& spec) {
  spec.in = {Between(random, 2, 5), 16 * (1 + random.Below(2))};
  spec.out.channels = 16;
  AnyWindow(random, spec);
  if (random.Below(3) > 0) return;
  spec = {.in = spec.in,
          .out = spec.out,
          .kernel = spec.in.image,
          .linear = true,
          .max_rows = spec.max_rows};
}

TEST(Product, DnnlMatchesTheDefinition) {
  CheckShapes(10, 70, DnnlShape,
              [](const ProductSpec& spec) { return MakeDnnlConvolution(spec, false); });
}

TEST(Product, DnnlBf16MatchesTheDefinition) {
  if (!CpuHasBf16()) GTEST_SKIP() << "this CPU has no bf16 arithmetic";
  CheckShapes(10, 70, DnnlShape,
              [](const ProductSpec& spec) { return MakeDnnlConvolution(spec, true); });
}

}  // namespace
}  // namespace fedflock
