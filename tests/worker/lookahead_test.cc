#include "worker/engine/native/lookahead.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>

#include "common/random.h"
#include "worker/engine/native/pointwise.h"

namespace fedflock {
namespace {

// Rows of `pitch`, each with `count` values and then zeros.
FloatBuffer Draw(RandomStream& random, int64_t rows, int64_t count, int64_t pitch) {
  FloatBuffer values(rows * pitch);
  for (int64_t i = 0; i < rows * pitch; ++i) {
    if (i % pitch < count && random.Below(3) == 0)
      values[i] = static_cast<float>(random.Below(2001) - 1000) / 1000;
  }
  return values;
}

struct Steps {
  ProductSpec spec;
  int64_t rows;
  FloatBuffer x;
  FloatBuffer dy;
  // The weight, then the bias if there is one.
  FloatBuffer state;

  // The outputs of each step, then the last state. `begin` comes before the first step.
  template <typename Begin>
  FloatBuffer Take(Layer& layer, Begin begin) const {
    FloatBuffer scratch(layer.scratch_floats(), NAN);
    FloatBuffer own = state;
    FloatBuffer gradients = dy;
    FloatBuffer y(dy.size());
    float* bias = std::ssize(own) > spec.weight_size() ? &own[spec.weight_size()] : nullptr;
    for (int64_t row = 0; row < rows; row += spec.max_rows) {
      const Pass pass{.rows = std::min(spec.max_rows, rows - row),
                      .weight = own.data(),
                      .bias = bias,
                      .weight_target = own.data(),
                      .bias_target = bias,
                      .scale = -0.5F / static_cast<float>(row + 1),
                      .scratch = scratch.data()};
      if (row == 0) begin(pass);
      const float* inputs = &x[row * spec.in.pitch];
      layer.Forward(pass, inputs, &y[row * spec.out.pitch]);
      layer.Backward(pass, inputs, nullptr, &gradients[row * spec.out.pitch], nullptr);
    }
    y.append_range(own);
    return y;
  }

  FloatBuffer InWindow(Lookahead& lookahead) const {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(&x[row * spec.in.pitch], spec.in.pitch,
                  lookahead.examples() + row * lookahead.stride());
    }
    return Take(lookahead, [&](const Pass& pass) { lookahead.Begin(pass, rows); });
  }
};

void CheckWindow(int seed) {
  RandomStream random(seed, Purpose::kShuffle);
  ProductSpec spec{.in = {.channels = 130 + random.Below(1200)},
                   .out = {.channels = 150 + random.Below(300)},
                   .linear = true,
                   .relu = seed % 2 == 0,
                   .max_rows = 1 + random.Below(12)};
  for (Geometry* side : {&spec.in, &spec.out}) side->pitch = RoundUp(side->channels, VectorLanes());
  Lookahead lookahead(spec);
  ASSERT_GT(lookahead.window(), spec.max_rows);
  for (const int64_t rows : {lookahead.window(), 1 + random.Below(lookahead.window())}) {
    Steps steps{spec, rows, Draw(random, rows, spec.in.channels, spec.in.pitch),
                Draw(random, rows, spec.out.channels, spec.out.pitch),
                Draw(random, spec.out.channels, spec.in.channels, spec.weight_stride())};
    if (seed % 3 != 0) steps.state.append_range(Draw(random, 1, spec.out.channels, spec.out.pitch));

    // A client that diverged must leave nothing behind.
    Steps diverged = steps;
    std::ranges::fill(diverged.dy, NAN);
    diverged.InWindow(lookahead);

    const FloatBuffer actual = steps.InWindow(lookahead);
    EXPECT_TRUE(lookahead.settled());
    const FloatBuffer expected = steps.Take(*MakeDenseProduct(spec), [](const Pass&) {});
    for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 2e-4) << i;
  }
}

TEST(Lookahead, MatchesSingleSteps) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int seed = 0; seed < 12; ++seed) {
      SCOPED_TRACE(absl::StrCat(hwy::TargetName(target), ", seed ", seed));
      CheckWindow(seed);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace fedflock
