#pragma once

#include "worker/kernels/floats.cuh"

// Where the operands of a product lie, in memory and in the registers of the tensor cores.
namespace fedflock::kernels {

// One index's share of where an element of `Patches` lies.
struct Spot {
  int offset;
  int y;
  int x;
};

FEDFLOCK_GLOBAL const uint32_t kFloatOnes[4] __attribute__((aligned(16))) = {0x3f800000};
FEDFLOCK_GLOBAL const uint32_t kBf16Ones[4] __attribute__((aligned(16))) = {0x3f80};

template <Patches kPatches>
struct Matrix {
  static FEDFLOCK_INLINE Spot Outer(unsigned index) {
    constexpr int kArea = kPatches.grid.area();
    constexpr int kWidth = kPatches.grid.x;
    const unsigned place = index % kArea;
    int y = place / kWidth;
    int x = place % kWidth;
    if constexpr (kPatches.in_blocks != 0) {
      y = place / (2 * kWidth) * 2 + place / 2 % 2;
      x = place / 4 % (kWidth / 2) * 2 + place % 2;
    }
    y = y * kPatches.stride.y + kPatches.origin.y;
    x = x * kPatches.stride.x + kPatches.origin.x;
    return {static_cast<int>(index / kArea) * kPatches.example_step + PixelOffset(y, x), y, x};
  }

  static FEDFLOCK_INLINE Spot Inner(unsigned index) {
    constexpr int kTaps = kPatches.kernel.area();
    constexpr int kWidth = Max(kPatches.kernel.x, 1);

    if (kTaps <= 1) return {static_cast<int>(index), 0, 0};
    const unsigned tap = index / kPatches.channels;
    const int y = static_cast<int>(tap / kWidth) * kPatches.dilation.y;
    const int x = static_cast<int>(tap % kWidth) * kPatches.dilation.x;
    return {PixelOffset(y, x) + static_cast<int>(index % kPatches.channels), y, x};
  }

  // Whether the element at the sum of two spots lies in the image.
  static FEDFLOCK_INLINE bool Has(const Spot& one, const Spot& other) {
    constexpr bool kLeavesY = Leaves(kPatches.image.y, kPatches.grid.y, kPatches.kernel.y,
                                     kPatches.stride.y, kPatches.origin.y, kPatches.dilation.y);
    constexpr bool kLeavesX = Leaves(kPatches.image.x, kPatches.grid.x, kPatches.kernel.x,
                                     kPatches.stride.x, kPatches.origin.x, kPatches.dilation.x);
    return (!kLeavesY | (static_cast<unsigned>(one.y + other.y) < kPatches.image.y)) &
           (!kLeavesX | (static_cast<unsigned>(one.x + other.x) < kPatches.image.x));
  }

 private:
  static FEDFLOCK_INLINE int PixelOffset(int y, int x) {
    return (y * kPatches.image.x + x) * kPatches.pixel_step;
  }
  static constexpr bool Leaves(int image, int grid, int kernel, int stride, int origin,
                               int dilation) {
    const int reach = (kernel - 1) * dilation;
    return origin + Min(reach, 0) < 0 || origin + (grid - 1) * stride + Max(reach, 0) >= image;
  }
};

// A row of the left operand or a column of the right, from which loads take part of the depth.
template <Operand kOperand>
class Strand {
 public:
  Strand() = default;
  // An `index` past `count` takes the last that starts a load of `width`.
  FEDFLOCK_INLINE Strand(const void* base, int index, int count, int width) {
    constexpr int kOnesIndex = kOperand.patches.inner_size();
    index = Min(index, kInnerIsDepth ? count - 1 : (count - 1) & -width);
    spot_ = kInnerIsDepth ? Source::Outer(index) : Source::Inner(index);
    ones_ = kOperand.patches.ones != 0 && index >= kOnesIndex;
    const void* ones = kBytes == 4 ? kFloatOnes : kBf16Ones;
    start_ = Kept(ones_ ? static_cast<const char*>(ones)
                        : static_cast<const char*>(base) + int64_t{spot_.offset} * kBytes);
  }

  static FEDFLOCK_INLINE Spot AtDepth(int index) {
    return kInnerIsDepth ? Source::Inner(index) : Source::Outer(index);
  }
  FEDFLOCK_INLINE bool Has(const Spot& depth) const { return ones_ | Source::Has(spot_, depth); }
  FEDFLOCK_INLINE const void* Address(const Spot& depth) const {
    return Advanced(start_, depth.offset, ones_ ? 0 : kBytes);
  }

 private:
  using Source = Matrix<kOperand.patches>;
  static constexpr int kBytes = kOperand.patches.bytes;
  static constexpr bool kInnerIsDepth = kOperand.inner_is_depth != 0;

  const char* start_;
  Spot spot_;
  bool ones_;
};

// A warp's share of one operand, for one chunk of the depth. The tensor cores take groups of eight
// rows or columns, each spread over four lanes. Which row is in which group, and in what order the
// depth is summed, are free to choose, so both are chosen for wide loads.
template <ProductShape kProduct, bool kIsLeft>
struct Fragment {
  static constexpr bool kLeft = kIsLeft;
  static constexpr Operand kOperand = kLeft ? kProduct.left : kProduct.right;
  static constexpr int kBytes = kOperand.patches.bytes;
  static constexpr bool kInnerIsDepth = kOperand.inner_is_depth != 0;
  static constexpr int kChunk = kProduct.chunk();
  // A lane's share of a chunk.
  static constexpr int kOwned = kChunk / 4;
  static constexpr int kSize = kLeft ? kProduct.tiling.tile.y : kProduct.tiling.tile.x;
  static constexpr int kGroups = kSize / 8;
  // In shared memory bf16 is read by `LoadMatrices`, whose order of the depth both operands follow.
  static constexpr bool kInPairs = kProduct.tiling.stages > 1 && kProduct.precision == kBf16;
  static constexpr bool kByMatrices = kInPairs && kBytes == 2;
  // So many groups hold neighbouring rows in each lane: for one load or store, or one 2x2 block.
  static constexpr int kNeighbours =
      !kInnerIsDepth ? (kByMatrices ? 1 : Min(kGroups, 16 / kBytes))
                     : (kLeft && kOperand.patches.in_blocks == 0 ? 1 : Min(kGroups, 4));
  // The elements of one load, and a lane's loads across and along the depth.
  static constexpr bool kLoadsDepth = kInnerIsDepth || kByMatrices;
  static constexpr int kWidth = Min(
      kOperand.patches.run(), !kLoadsDepth ? kNeighbours : (kInPairs && !kByMatrices ? 2 : kOwned));
  static constexpr int kAcross = kLoadsDepth ? kGroups : kGroups / kWidth;
  static constexpr int kAlong = kLoadsDepth ? kOwned / kWidth : kOwned;
  static constexpr int kWords = Groups(kWidth * kBytes, 4);

  // The row or column in the tile for `member` of a group. Four lanes that store the even members,
  // or the odd ones, leave no gap.
  static FEDFLOCK_INLINE int Index(unsigned group, unsigned member) {
    if (kNeighbours >= 4) member = member % 2 * 4 + member / 2;
    return (group / kNeighbours * 8 + member) * kNeighbours + group % kNeighbours;
  }
  // The place in the chunk of a lane's `owned`-th element.
  static FEDFLOCK_INLINE int Depth(unsigned quarter, unsigned owned) {
    if (kInPairs) return owned / 2 * 8 + quarter * 2 + owned % 2;
    const bool interleaved =
        kProduct.left.inner_is_depth == 0 && kProduct.right.inner_is_depth == 0;
    return interleaved ? owned * 4 + quarter : quarter * kOwned + owned;
  }
  static FEDFLOCK_INLINE bool Within(int index, int depth) {
    return (kProduct.depth.per_row == 0 && kProduct.depth.fixed % kChunk == 0) || index < depth;
  }

  // As the tensor cores take it: a pair of bf16, or one float.
  FEDFLOCK_INLINE uint32_t Word(int group, int word) const {
    if (kProduct.precision != kBf16) return Holding(group, word);
    const uint32_t low = Holding(group, 2 * word);
    const uint32_t high = Holding(group, 2 * word + 1);
    if (kBytes == 4) return PackBf16(FloatOf(low), FloatOf(high));
    if (kLoadsDepth && kWidth > 1) return low;
    return PickBytes(low, high, !kLoadsDepth && group % kWidth % 2 == 1 ? 0x7632 : 0x5410);
  }

  FEDFLOCK_INLINE uint32_t Holding(int group, int owned) const {
    return kLoadsDepth ? raw[group][owned / kWidth][owned % kWidth * kBytes / 4]
                       : raw[group / kWidth][owned][group % kWidth * kBytes / 4];
  }

  uint32_t raw[kAcross][kAlong][kWords];
};

}  // namespace fedflock::kernels
