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

// What a parameter's target becomes.
template <int kCount>
FEDFLOCK_INLINE Floats<kCount> Learned(const LayerArguments& arguments, const float* target,
                                       const Floats<kCount>& gradient) {
  if (arguments.sign == 0) return gradient;
  return Floats<kCount>::Load(target, 0) + gradient * (arguments.sign * *arguments.rate[GridRow()]);
}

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
  // How many neighbouring values a thread can take.
  static constexpr int kRun = WidestRun(kPitch, 4);

  FEDFLOCK_INLINE Value(const LayerArguments& arguments, const ValueBuffers& buffers)
      : first_row_(int64_t{GridRow()} * arguments.batch), buffers_(buffers) {
    if constexpr (kDrops) {
      key_low_ = static_cast<uint32_t>(buffers.key[GridRow()][0]);
      key_high_ = static_cast<uint32_t>(buffers.key[GridRow()][1]);
    }
  }

  FEDFLOCK_INLINE char* values() const {
    return static_cast<char*>(buffers_.values) + first_row_ * kSize * kBytes;
  }
  FEDFLOCK_INLINE char* gradients() const {
    return static_cast<char*>(buffers_.gradients) + first_row_ * kGradientSize * kGradientBytes;
  }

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
    LoadWords<kCount>(buffers_.choices + first_row_ * kSize + index, &choices);
    return choices;
  }

  // Applies the ReLU and the dropout.
  template <int kCount>
  FEDFLOCK_INLINE void Write(int index, Floats<kCount> x) const {
    if constexpr (kRelu) x = Floats<kCount>::Of([&](int i) { return x[i] < 0 ? 0.0F : x[i]; });
    if constexpr (kDrops) x = x * Mask<kCount>(index);
    x.template Store<kBytes>(values(), index);
  }
  template <int kCount>
  FEDFLOCK_INLINE void Write(int index, const Largest<kCount>& largest) const {
    Write(index, largest.values);
    StoreWords<kCount>(&largest.choices, buffers_.choices + first_row_ * kSize + index);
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
      if constexpr (kAdds) part = part + ReadGradient<kCount>(at);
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

  const int64_t first_row_;
  const ValueBuffers& buffers_;
  uint32_t key_low_ = 0;
  uint32_t key_high_ = 0;
};

}  // namespace fedflock::kernels
