#pragma once

#include "worker/kernels/arguments.h"
#include "worker/kernels/floats.cuh"

namespace fedflock::kernels {

// The base of a kernel that works on one slot for each row of its grid.
struct LayerKernel {
  using Arguments = LayerArguments;

  static FEDFLOCK_INLINE int RowCount(const Arguments& arguments) {
    return static_cast<int>(*arguments.row_count[GridRow()]);
  }
};

// Turns a gradient into what its parameter's target becomes.
class Learning {
 public:
  FEDFLOCK_INLINE explicit Learning(const LayerArguments& arguments)
      : adds_(arguments.sign != 0),
        factor_(adds_ ? arguments.sign * *arguments.rate[GridRow()] : 1) {}

  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> operator()(const float* target,
                                            const Floats<kCount>& gradient) const {
    return Floats<kCount>::Load(target, 0, adds_) + gradient * factor_;
  }

 private:
  const bool adds_;
  const float factor_;
};

// A gradient on its way to memory. Loads and stores are kept apart so that the loads can overlap.
template <int kCount>
struct PendingGradient {
  Floats<kCount> values;
  uint32_t choices;
};

// This slot's batch of a `ValueShape`. An index counts from the batch's start, gaps included.
template <ValueShape kShape>
class Value {
 public:
  static constexpr int kSize = kShape.size();
  static constexpr int kPitch = kShape.pitch;
  static constexpr int kChannels = kShape.channels;
  static constexpr int kPixels = kShape.image.area();
  static constexpr int kHeight = kShape.image.y;
  static constexpr int kWidth = kShape.image.x;

  FEDFLOCK_INLINE Value(const LayerArguments& arguments, const ValueBuffers& buffers)
      : values_(OfSlot(arguments, buffers.values, kSize * kBytes)),
        gradients_(OfSlot(arguments, buffers.gradients, kGradientSize * kGradientBytes)),
        choices_(OfSlot(arguments, buffers.choices, kSize)) {
    if constexpr (kDrops) {
      key_low_ = static_cast<uint32_t>(buffers.key[GridRow()][0]);
      key_high_ = static_cast<uint32_t>(buffers.key[GridRow()][1]);
    }
  }

  FEDFLOCK_INLINE char* values() const { return values_; }
  FEDFLOCK_INLINE char* gradients() const { return gradients_; }

  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> Read(int index) const {
    return Floats<kCount>::template Load<kBytes>(values(), index);
  }
  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> ReadGradient(int index) const {
    return Floats<kCount>::template Load<kGradientBytes>(gradients(), index);
  }
  template <int kCount>
  FEDFLOCK_INLINE uint32_t ReadChoices(int index) const {
    uint32_t choices;
    LoadWords<kCount>(choices_ + index, &choices);
    return choices;
  }

  // Applies the ReLU and the dropout.
  template <int kCount>
  FEDFLOCK_INLINE void Write(int index, Floats<kCount> x) const {
    if constexpr (kRelu) x = Floats<kCount>::Of([&](int i) { return Larger(x[i], 0); });
    if constexpr (kDrops) x = x * Mask<kCount>(index);
    x.template Store<kBytes>(values(), index);
  }
  template <int kCount>
  FEDFLOCK_INLINE void Write(int index, const Largest<kCount>& largest) const {
    Write(index, largest.values);
    const uint32_t choices = largest.choices();
    StoreWords<kCount>(&choices, choices_ + index);
  }

  // Takes a gradient back through the dropout and the ReLU.
  template <int kCount>
  FEDFLOCK_INLINE PendingGradient<kCount> Back(int index, Floats<kCount> dx) const {
    if constexpr (kRelu) {
      // What was dropped is zero too, so the mask need not be drawn again.
      const Floats<kCount> x = Read<kCount>(index);
      dx = Floats<kCount>::Of([&](int i) { return x[i] <= 0 ? 0.0F : dx[i]; });
      if constexpr (kDrops) dx = dx * FloatOf(kScale);
    } else if constexpr (kDrops) {
      dx = dx * Mask<kCount>(index);
    }
    return {dx, kPooled ? ReadChoices<kCount>(index) : 0};
  }

  // A value with several readers `kAdds` all their gradients but the first.
  template <bool kAdds, int kCount>
  FEDFLOCK_INLINE void WriteGradient(int index, const PendingGradient<kCount>& dx) const {
    const auto put = [&](int at, Floats<kCount> part) {
      if constexpr (kAdds) {
        // A norm leaves the gap as it finds it, which may be as a diverged client left it.
        const Floats<kCount> earlier = ReadGradient<kCount>(at);
        part = part + Floats<kCount>::Of([&](int i) {
                 return kChannels == kPitch || at % kPitch + i < kChannels ? earlier[i] : 0.0F;
               });
      }
      part.template Store<kGradientBytes>(gradients(), at);
    };
    if constexpr (kPooled) {
      const unsigned pixel = static_cast<unsigned>(index) / kPitch;
      const unsigned line = pixel / kWidth;
      const int corner = line / kHeight * kGradientSize + static_cast<unsigned>(index) % kPitch +
                         2 * (line % kHeight * kUnpooledWidth + pixel % kWidth) * kPitch;
      FEDFLOCK_UNROLL
      for (int choice = 0; choice < 4; ++choice) {
        put(corner + (choice / 2 * kUnpooledWidth + choice % 2) * kPitch,
            Chosen(dx.values, dx.choices, choice));
      }
    } else {
      put(index, dx.values);
    }
  }

 private:
  static constexpr int kBytes = kShape.bytes;
  static constexpr int kGradientBytes = kShape.gradient_bytes;
  static constexpr int kGradientSize = kShape.gradient_size();
  static constexpr bool kPooled = kShape.pooled();
  static constexpr int kUnpooledWidth = kShape.unpooled.x;
  static constexpr bool kRelu = kShape.relu != 0;
  static constexpr uint32_t kThreshold = kShape.dropout_threshold;
  static constexpr uint32_t kScale = kShape.dropout_scale;
  static constexpr bool kDrops = kThreshold > 0;

  static FEDFLOCK_INLINE char* OfSlot(const LayerArguments& arguments, void* all, int row_bytes) {
    return Kept(static_cast<char*>(all) + int64_t{GridRow()} * (arguments.batch * row_bytes));
  }

  // The draws are numbered in PyTorch's order, as in every engine.
  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> Mask(unsigned index) const {
    const unsigned pixel = index / kPitch;
    const unsigned first =
        (pixel / kPixels * kChannels + index % kPitch) * kPixels + pixel % kPixels;
    return Floats<kCount>::Of([&](int i) {
      return DropoutBits<uint32_t>(first + i * kPixels, key_low_, key_high_) >= kThreshold
                 ? FloatOf(kScale)
                 : 0.0F;
    });
  }

  char* const values_;
  char* const gradients_;
  char* const choices_;
  uint32_t key_low_ = 0;
  uint32_t key_high_ = 0;
};

}  // namespace fedflock::kernels
