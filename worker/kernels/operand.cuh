#pragma once

#include "worker/kernels/floats.cuh"

// How the operands of a product reach the registers of the tensor cores.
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
  static constexpr int kBytes = kPatches.bytes;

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
    if (kPatches.ones != 0 && index >= kTaps * kPatches.channels) return {kOnes, 0, 0};
    if (kTaps <= 1) return {static_cast<int>(index), 0, 0};
    const unsigned tap = index / kPatches.channels;
    const int y = static_cast<int>(tap / kWidth) * kPatches.dilation.y;
    const int x = static_cast<int>(tap % kWidth) * kPatches.dilation.x;
    return {PixelOffset(y, x) + static_cast<int>(index % kPatches.channels), y, x};
  }

  // False where the element is padding.
  static FEDFLOCK_INLINE bool Has(const Spot& outer, const Spot& inner) {
    constexpr bool kLeavesY = Leaves(kPatches.image.y, kPatches.grid.y, kPatches.kernel.y,
                                     kPatches.stride.y, kPatches.origin.y, kPatches.dilation.y);
    constexpr bool kLeavesX = Leaves(kPatches.image.x, kPatches.grid.x, kPatches.kernel.x,
                                     kPatches.stride.x, kPatches.origin.x, kPatches.dilation.x);
    return IsOnes(inner) |
           ((!kLeavesY | (static_cast<unsigned>(outer.y + inner.y) < kPatches.image.y)) &
            (!kLeavesX | (static_cast<unsigned>(outer.x + inner.x) < kPatches.image.x)));
  }

  static FEDFLOCK_INLINE const void* Address(const void* base, const Spot& outer,
                                             const Spot& inner) {
    if (IsOnes(inner)) return kBytes == 4 ? kFloatOnes : kBf16Ones;
    return static_cast<const char*>(base) + int64_t{outer.offset + inner.offset} * kBytes;
  }

 private:
  static constexpr int kOnes = -0x40000000;

  static FEDFLOCK_INLINE bool IsOnes(const Spot& inner) {
    return kPatches.ones != 0 && inner.offset == kOnes;
  }
  static FEDFLOCK_INLINE int PixelOffset(int y, int x) {
    return (y * kPatches.image.x + x) * kPatches.pixel_step;
  }
  static constexpr bool Leaves(int image, int grid, int kernel, int stride, int origin,
                               int dilation) {
    const int reach = (kernel - 1) * dilation;
    return origin + Min(reach, 0) < 0 || origin + (grid - 1) * stride + Max(reach, 0) >= image;
  }
};

// A warp's share of one operand, for one chunk of the depth. The tensor cores take groups of eight
// rows or columns, each spread over four lanes. Which row is in which group, and in what order the
// depth is summed, are free to choose, so both are chosen for wide loads.
template <ProductShape kProduct, bool kLeft>
struct Fragment {
  static constexpr Operand kOperand = kLeft ? kProduct.left : kProduct.right;
  using Source = Matrix<kOperand.patches>;
  static constexpr int kBytes = kOperand.patches.bytes;
  static constexpr bool kInnerIsDepth = kOperand.inner_is_depth != 0;
  static constexpr int kChunk = kProduct.chunk();
  // A lane's share of a chunk.
  static constexpr int kOwned = kChunk / 4;
  static constexpr int kSize = kLeft ? kProduct.tiling.tile.y : kProduct.tiling.tile.x;
  static constexpr int kGroups = kSize / 8;
  // So many groups hold neighbouring rows in each lane: for one load or store, or one 2x2 block.
  static constexpr int kNeighbours =
      !kInnerIsDepth ? Min(kGroups, 16 / kBytes)
                     : (kLeft && kOperand.patches.in_blocks == 0 ? 1 : Min(kGroups, 4));
  // The elements of one load, and a lane's loads across and along the depth.
  static constexpr int kWidth = Min(kOperand.patches.run(), kInnerIsDepth ? kOwned : kNeighbours);
  static constexpr int kAcross = kInnerIsDepth ? kGroups : kGroups / kWidth;
  static constexpr int kAlong = kInnerIsDepth ? kOwned / kWidth : kOwned;
  static constexpr int kWords = Groups(kWidth * kBytes, 4);
  static constexpr bool kInterleaved =
      kProduct.left.inner_is_depth == 0 && kProduct.right.inner_is_depth == 0;

  // The row or column in the tile for `member` of a group. Four lanes that store the even members,
  // or the odd ones, leave no gap.
  static FEDFLOCK_INLINE int Index(unsigned group, unsigned member) {
    if (kNeighbours >= 4) member = member % 2 * 4 + member / 2;
    return (group / kNeighbours * 8 + member) * kNeighbours + group % kNeighbours;
  }
  // The place in the chunk of a lane's `owned`-th element.
  static FEDFLOCK_INLINE int Depth(unsigned quarter, unsigned owned) {
    return kInterleaved ? owned * 4 + quarter : quarter * kOwned + owned;
  }
  // The spot for a row or column, or for the last of `count` where it is past them.
  static FEDFLOCK_INLINE Spot Across(int index, int count, int width) {
    return kInnerIsDepth ? Source::Outer(Min(index, count - 1))
                         : Source::Inner(Min(index, (count - 1) & -width));
  }
  static FEDFLOCK_INLINE Spot Along(int index) {
    return kInnerIsDepth ? Source::Inner(index) : Source::Outer(index);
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
    if (kInnerIsDepth && kWidth > 1) return low;
    return PickBytes(low, high, !kInnerIsDepth && group % kWidth % 2 == 1 ? 0x7632 : 0x5410);
  }

  FEDFLOCK_INLINE uint32_t Holding(int group, int owned) const {
    return kInnerIsDepth ? raw[group][owned / kWidth][owned % kWidth * kBytes / 4]
                         : raw[group / kWidth][owned][group % kWidth * kBytes / 4];
  }

  uint32_t raw[kAcross][kAlong][kWords];
};

// Each warp loads its own fragments. That suits an operand that few warps share.
template <class Fragment>
class DirectLoader {
 public:
  // The tile starts at row or column `first` of `count`.
  FEDFLOCK_INLINE DirectLoader(const void* base, int first, int count) : base_(base) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < Fragment::kAcross; ++i) {
      const int group = Fragment::kInnerIsDepth ? i : i * Fragment::kWidth;
      spots_[i] =
          Fragment::Across(first + Fragment::Index(group, Lane() / 4), count, Fragment::kWidth);
    }
  }

  FEDFLOCK_INLINE void Load(int first, int depth, Fragment& fragment) const {
    FEDFLOCK_UNROLL
    for (int j = 0; j < Fragment::kAlong; ++j) {
      const int index =
          first + Fragment::Depth(Lane() % 4, Fragment::kInnerIsDepth ? j * Fragment::kWidth : j);
      const Spot along = Fragment::Along(index);
      FEDFLOCK_UNROLL
      for (int i = 0; i < Fragment::kAcross; ++i) {
        const Spot outer = Fragment::kInnerIsDepth ? spots_[i] : along;
        const Spot inner = Fragment::kInnerIsDepth ? along : spots_[i];
        const void* address = Fragment::Source::Address(base_, outer, inner);
        FEDFLOCK_UNROLL
        for (uint32_t& word : fragment.raw[i][j]) word = 0;
        if (Fragment::Within(index, depth) & Fragment::Source::Has(outer, inner))
          LoadWords<Fragment::kWidth * Fragment::kBytes>(address, fragment.raw[i][j]);
      }
    }
  }

 private:
  const void* base_;
  Spot spots_[Fragment::kAcross];
};

// A block of `kThreads` copies `kSize` rows or columns to shared memory, 16 bytes at a time. Lines
// there are in the order in which neighbouring lanes read them.
template <class Fragment, int kSize, int kThreads>
class StagedLoader {
 public:
  static constexpr int kLineBytes = Fragment::kOperand.line_bytes(kSize, Fragment::kChunk);
  static constexpr int kStagedBytes = Fragment::kOperand.staged_bytes(kSize, Fragment::kChunk);

  FEDFLOCK_INLINE StagedLoader(const void* base, int first, int count) : base_(base) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const unsigned line = LineOf(i);
      const int index = kInnerIsDepth ? line / Fragment::kSize * Fragment::kSize +
                                            Fragment::Index(line % Fragment::kSize / 8, line % 8)
                                      : PieceOf(i) * kRun;
      spots_[i] = Fragment::Across(first + index, count, kRun);
    }
  }

  FEDFLOCK_INLINE void StartCopies(int first, int depth, char* stage) const {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const unsigned line = LineOf(i);
      if (kLines * kPieces % kThreads != 0 && i == kCopies - 1 && line >= kLines) break;
      const int index =
          first + (kInnerIsDepth ? PieceOf(i) * kRun : Fragment::Depth(line % 4, line / 4));
      const Spot along = Fragment::Along(index);
      const Spot outer = kInnerIsDepth ? spots_[i] : along;
      const Spot inner = kInnerIsDepth ? along : spots_[i];
      StartCopy<kOverlaps>(Fragment::Source::Address(base_, outer, inner),
                           Fragment::Within(index, depth) & Fragment::Source::Has(outer, inner),
                           stage + line * kLineBytes + PieceOf(i) * 16);
    }
  }

  // For the block's `tile`-th tile.
  static FEDFLOCK_INLINE void Load(const char* stage, int tile, Fragment& fragment) {
    constexpr int kWidth = Fragment::kWidth;
    const int first = tile * Fragment::kSize;
    FEDFLOCK_UNROLL
    for (int i = 0; i < Fragment::kAcross; ++i) {
      FEDFLOCK_UNROLL
      for (int j = 0; j < Fragment::kAlong; ++j) {
        const int line = kInnerIsDepth ? first + i * 8 + Lane() / 4 : j * 4 + Lane() % 4;
        const int element = kInnerIsDepth ? Fragment::Depth(Lane() % 4, j * kWidth)
                                          : first + Fragment::Index(i * kWidth, Lane() / 4);
        LoadWords<kWidth * Fragment::kBytes>(stage + line * kLineBytes + element * Fragment::kBytes,
                                             fragment.raw[i][j]);
      }
    }
  }

 private:
  static constexpr bool kInnerIsDepth = Fragment::kInnerIsDepth;
  static constexpr int kRun = 16 / Fragment::kBytes;
  static_assert(Fragment::kOperand.patches.run() == kRun);
  static constexpr int kLines = kInnerIsDepth ? kSize : Fragment::kChunk;
  static constexpr int kPieces = (kInnerIsDepth ? Fragment::kChunk : kSize) / kRun;
  static constexpr int kCopies = Groups(kLines * kPieces, kThreads);
  static constexpr bool kOverlaps = Fragment::kOperand.patches.grid.area() > 1 &&
                                    Fragment::kOperand.patches.kernel.area() > 1;

  // Where the threads cover whole lines, the compiler can see that each keeps to one piece.
  static FEDFLOCK_INLINE unsigned LineOf(int copy) {
    return kThreads % kPieces == 0 ? ThreadInBlock() / kPieces + copy * (kThreads / kPieces)
                                   : (ThreadInBlock() + copy * kThreads) / kPieces;
  }
  static FEDFLOCK_INLINE unsigned PieceOf(int copy) {
    return (ThreadInBlock() + copy * (kThreads % kPieces)) % kPieces;
  }

  const void* base_;
  Spot spots_[kCopies];
};

}  // namespace fedflock::kernels
