#include "common/tally.h"

#include <algorithm>
#include <bit>

namespace fedflock {
namespace {

constexpr int kDigitBits = 32;
constexpr int kFractionBits = 52;
// The smallest double is 2 to this power.
constexpr int kLowestPower = -1074;

}  // namespace

void Tally::Accumulate(double value, Digits& digits) {
  if (!std::isfinite(value)) {
    ++digits.back();
    return;
  }
  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const uint64_t shift = std::max<uint64_t>(bits >> kFractionBits, 1) - 1;
  const __uint128_t wide = __uint128_t{bits - (shift << kFractionBits)} << (shift % kDigitBits);
  for (int i = 0; i < 3; ++i) {
    const int64_t digit = static_cast<uint32_t>(wide >> (kDigitBits * i));
    digits[shift / kDigitBits + i] += value < 0 ? -digit : digit;
  }
}

long double Tally::ValueOf(const Digits& digits) {
  if (digits.back() != 0) return NAN;
  long double value = 0;
  for (int i = 0; i + 1 < std::ssize(digits); ++i) {
    if (digits[i] != 0)
      value += std::ldexp(static_cast<long double>(digits[i]), kDigitBits * i + kLowestPower);
  }
  return value;
}

void Tally::Add(double value) {
  ++count_;
  Accumulate(value, sum_);
  Accumulate(value * value, squares_);
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
}

void Tally::Add(const pb::Tally& other) {
  if (other.count() == 0) return;
  count_ += other.count();
  const int digits = std::min({other.sum_size(), other.squares_size(), int{Digits().size()}});
  for (int i = 0; i < digits; ++i) {
    sum_[i] += other.sum(i);
    squares_[i] += other.squares(i);
  }
  min_ = std::min(min_, other.min());
  max_ = std::max(max_, other.max());
}

pb::Tally Tally::ToProto() const {
  pb::Tally tally;
  tally.set_count(count_);
  tally.mutable_sum()->Assign(sum_.begin(), sum_.end());
  tally.mutable_squares()->Assign(squares_.begin(), squares_.end());
  tally.set_min(min_);
  tally.set_max(max_);
  return tally;
}

double Tally::Sum() const { return count_ == 0 ? NAN : static_cast<double>(ValueOf(sum_)); }

double Tally::Deviation() const {
  if (Min() == Max()) return 0;
  const long double mean = ValueOf(sum_) / count_;
  return static_cast<double>(std::sqrt(std::max(ValueOf(squares_) / count_ - mean * mean, 0.0L)));
}

}  // namespace fedflock
