#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

// Element-wise formulas, each written once for two kinds of value: a scalar, in loops that the
// compiler vectorises for CPUs, and a tensor, for any LibTorch device. The GPU kernels include this
// file, so it keeps to C++20.
namespace fedflock {

// An optimiser's settings that hold for every step.
struct UpdateRule {
  enum class Kind : uint8_t { kSgd, kMomentum, kNesterov, kAdam, kYogi, kAdagrad };

  Kind kind = Kind::kSgd;
  float weight_decay = 0;
  // SGD's momentum too.
  float beta1 = 0;
  float beta2 = 0;
  // One minus each beta, rounded from double precision as PyTorch's are.
  float rest1 = 1;
  float rest2 = 1;
  float eps = 0;
  float eps_under_root = 0;
  float initial_second_moment = 0;

  // How many buffers of the weights' size it keeps.
  int moments() const { return kind == Kind::kSgd ? 0 : (kind < Kind::kAdam ? 1 : 2); }
};

// Its settings that change by step: the learning rate and the bias corrections.
template <typename T>
struct StepSize {
  T rate;
  T root_scale;
};

// NOLINTNEXTLINE(readability-identifier-naming): it stands beside at::sign.
inline float sign(float x) { return (x > 0 ? 1.0F : 0.0F) - (x < 0 ? 1.0F : 0.0F); }

// NOLINTNEXTLINE(readability-identifier-naming): it stands beside at::clamp_max.
inline float clamp_max(float x, float limit) { return x < limit ? x : limit; }

// Moments that `kKind` does not keep are left alone.
template <UpdateRule::Kind kKind, typename V, typename Scalar>
void Descend(const UpdateRule& rule, const StepSize<Scalar>& size, V gradient, V& weight, V& first,
             V& second) {
  using enum UpdateRule::Kind;
  using std::sqrt;
  // Scalars skip the test, which would stop a loop from being vectorised.
  if (std::is_scalar_v<V> || rule.weight_decay != 0)
    gradient = gradient + weight * rule.weight_decay;
  if constexpr (kKind == kSgd) {
    weight -= gradient * size.rate;
  } else if constexpr (kKind == kMomentum || kKind == kNesterov) {
    first *= rule.beta1;
    first += gradient;
    weight -= (kKind == kMomentum ? first : gradient + first * rule.beta1) * size.rate;
  } else {
    first *= rule.beta1;
    first += gradient * rule.rest1;
    const V square = gradient * gradient;
    if constexpr (kKind == kAdam) {
      second *= rule.beta2;
      second += square * rule.rest2;
    } else if constexpr (kKind == kYogi) {
      second += sign(square - second) * square * rule.rest2;
    } else {
      second += square;
    }
    weight -= first * size.rate / (sqrt(second + rule.eps_under_root) * size.root_scale + rule.eps);
  }
}

// Calls `use.template operator()<kind>()`, with the kind as a constant.
template <typename Use>
void WithKind(UpdateRule::Kind kind, Use use) {
  using enum UpdateRule::Kind;
  switch (kind) {
    case kSgd:
      return use.template operator()<kSgd>();
    case kMomentum:
      return use.template operator()<kMomentum>();
    case kNesterov:
      return use.template operator()<kNesterov>();
    case kAdam:
      return use.template operator()<kAdam>();
    case kYogi:
      return use.template operator()<kYogi>();
    case kAdagrad:
      return use.template operator()<kAdagrad>();
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): it stands beside at::bitwise_right_shift.
inline uint32_t bitwise_right_shift(uint32_t x, int bits) { return x >> bits; }

// 24 random bits for element `index` of a dropout mask. `V` holds 32-bit values: as uint32, or in
// int64 lanes, which the multipliers are small enough not to overflow.
template <typename V>
V DropoutBits(const V& index, const V& key_low, const V& key_high) {
  constexpr int64_t kLow32 = 0xffffffff;
  const auto mix = [](const V& x, int shift, int multiplier) -> V {
    return ((x ^ bitwise_right_shift(x, shift)) * multiplier) & kLow32;
  };
  const V keyed = mix((index + key_low) & kLow32, 16, 0x21f0aaad) ^ key_high;
  return bitwise_right_shift(mix(mix(keyed, 15, 0x735a2d97), 15, 0x21f0aaad), 8);
}

// Such bits as the middle of one of 2^23 equal parts of (0, 1), which a float holds exactly.
template <typename V>
V Midpoint(const V& top_23_bits) {
  return (top_23_bits + 0.5F) * 0x1p-23F;
}

// `value` at one of the two nearest of low, low + step and so on up to `top` steps: the upper one
// the more often the nearer it is. `inverse` is 1 / step, and `uniform` is in (0, 1).
template <typename V, typename Scalar>
V RoundedAtRandom(const V& value, const Scalar& low, const Scalar& step, const Scalar& inverse,
                  float top, const V& uniform) {
  using std::floor;
  return clamp_max(floor((value - low) * inverse + uniform), top) * step + low;
}

struct DropoutRate {
  explicit DropoutRate(double p)
      : threshold(static_cast<uint32_t>(std::lround(p * 0x1p24))),
        scale(p < 1 ? static_cast<float>(1 / (1 - p)) : 0) {}

  // An element is kept where its bits are at least this.
  uint32_t threshold;
  float scale;
};

}  // namespace fedflock
