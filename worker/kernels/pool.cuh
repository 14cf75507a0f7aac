#pragma once

#include "worker/kernels/value.cuh"

// A thread takes four channels of a pixel.
namespace fedflock::kernels {

// The windows along one axis, from `kIn` pixels to `kOut`.
template <int kIn, int kOut, int kKernel, int kStride, int kPadding, PoolShape kPool>
struct Windows {
  static constexpr bool kAdapts = kPool.kind == kAdaptivePool;

  // Both may lie in the padding.
  static FEDFLOCK_INLINE int Begin(int window) {
    return kAdapts ? window * kIn / kOut : window * kStride - kPadding;
  }
  static FEDFLOCK_INLINE int End(int window) {
    return kAdapts ? Groups((window + 1) * kIn, kOut)
                   : Min(Begin(window) + kKernel, kIn + kPadding);
  }
  static FEDFLOCK_INLINE int Divisor(int window) {
    return kPool.count_padding != 0 ? End(window) - Begin(window)
                                    : Min(End(window), kIn) - Max(Begin(window), 0);
  }
  // The windows that hold a pixel.
  static FEDFLOCK_INLINE int First(int pixel) {
    return kAdapts ? pixel * kOut / kIn : Groups(Max(pixel + kPadding + 1 - kKernel, 0), kStride);
  }
  static FEDFLOCK_INLINE int Past(int pixel) {
    return kAdapts ? Groups((pixel + 1) * kOut, kIn) : Min((pixel + kPadding) / kStride + 1, kOut);
  }
};

template <ValueShape kIn, ValueShape kOut, PoolShape kPool>
struct PoolKernel : LayerKernel {
  using In = Value<kIn>;
  using Out = Value<kOut>;
  using Down =
      Windows<In::kHeight, Out::kHeight, kPool.kernel.y, kPool.stride.y, kPool.padding.y, kPool>;
  using Across =
      Windows<In::kWidth, Out::kWidth, kPool.kernel.x, kPool.stride.x, kPool.padding.x, kPool>;

  template <class Image>
  static FEDFLOCK_INLINE Pair PixelOf(unsigned index) {
    const int pixel = index / Image::kPitch % Image::kPixels;
    return {pixel / Image::kWidth, pixel % Image::kWidth};
  }
  // In `To`, of a pixel of the example and channel that `index` has in `From`.
  template <class From, class To>
  static FEDFLOCK_INLINE int IndexOf(unsigned index, Pair pixel) {
    return index / From::kSize * To::kSize + (pixel.y * To::kWidth + pixel.x) * To::kPitch +
           index % From::kPitch;
  }
  static FEDFLOCK_INLINE uint32_t Choice(Pair window, Pair pixel) {
    return (pixel.y - Down::Begin(window.y)) * kPool.kernel.x + pixel.x - Across::Begin(window.x);
  }
  static FEDFLOCK_INLINE float Share(Pair window) {
    return 1.0F / static_cast<float>(Down::Divisor(window.y) * Across::Divisor(window.x));
  }
};

template <ValueShape kIn, ValueShape kOut, PoolShape kPool>
struct Pool : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Base = PoolKernel<kIn, kOut, kPool>;
    using In = Value<kIn>;
    using Out = Value<kOut>;
    const unsigned index = ThreadInRow() * 4;
    if (index >= RowCount(arguments) * Out::kSize) return;
    const In in(arguments, arguments.in);
    const Pair window = Base::template PixelOf<Out>(index);
    const Pair begin{Max(Base::Down::Begin(window.y), 0), Max(Base::Across::Begin(window.x), 0)};
    const Pair end{Min(Base::Down::End(window.y), In::kHeight),
                   Min(Base::Across::End(window.x), In::kWidth)};
    Largest<4> largest(Floats<4>::Of([](int) { return FloatOf(0xff800000); }),
                       Base::Choice(window, begin));
    Floats<4> sum{};
    for (int y = begin.y; y < end.y; ++y) {
      FEDFLOCK_UNROLL_SOME
      for (int x = begin.x; x < end.x; ++x) {
        const Floats<4> values =
            in.template Read<4>(Base::template IndexOf<Out, In>(index, {y, x}));
        largest.Offer(values, Base::Choice(window, {y, x}));
        sum = sum + values;
      }
    }
    const Out out(arguments, arguments.out);
    kPool.kind == kMaxPool ? out.Write(index, largest)
                           : out.Write(index, sum * Base::Share(window));
  }
};

template <ValueShape kIn, ValueShape kOut, PoolShape kPool, bool kAdds>
struct PoolGradient : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    using Base = PoolKernel<kIn, kOut, kPool>;
    using In = Value<kIn>;
    using Out = Value<kOut>;
    const unsigned index = ThreadInRow() * 4;
    if (index >= RowCount(arguments) * In::kSize) return;
    const Out out(arguments, arguments.out);
    const Pair pixel = Base::template PixelOf<In>(index);
    Floats<4> sum{};
    for (int y = Base::Down::First(pixel.y); y < Base::Down::Past(pixel.y); ++y) {
      for (int x = Base::Across::First(pixel.x); x < Base::Across::Past(pixel.x); ++x) {
        const int at = Base::template IndexOf<In, Out>(index, {y, x});
        const Floats<4> dy = out.template ReadGradient<4>(at);
        sum = sum + (kPool.kind == kMaxPool
                         ? Chosen(dy, out.template ReadChoices<4>(at), Base::Choice({y, x}, pixel))
                         : dy * Base::Share({y, x}));
      }
    }
    const In in(arguments, arguments.in);
    in.template WriteGradient<kAdds>(index, in.Back(index, sum));
  }
};

}  // namespace fedflock::kernels
