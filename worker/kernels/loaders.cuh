#pragma once

#include "worker/kernels/operand.cuh"

// The two ways in which a `Fragment` is filled.
namespace fedflock::kernels {

// Each warp loads its own fragments. That suits an operand that few warps share.
template <class Fragment>
class DirectLoader {
 public:
  // The tile starts at row or column `first` of `count`.
  FEDFLOCK_INLINE DirectLoader(const void* base, int first, int count) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < Fragment::kAcross; ++i) {
      const int group = Fragment::kInnerIsDepth ? i : i * Fragment::kWidth;
      strands_[i] = {base, first + Fragment::Index(group, Lane() / 4), count, Fragment::kWidth};
    }
  }

  FEDFLOCK_INLINE void Load(int first, int depth, Fragment& fragment) const {
    FEDFLOCK_UNROLL
    for (int j = 0; j < Fragment::kAlong; ++j) {
      const int index =
          first + Fragment::Depth(Lane() % 4, Fragment::kInnerIsDepth ? j * Fragment::kWidth : j);
      const Spot spot = Strand<Fragment::kOperand>::AtDepth(index);
      FEDFLOCK_UNROLL
      for (int i = 0; i < Fragment::kAcross; ++i) {
        LoadWords<Fragment::kWidth * Fragment::kBytes>(
            strands_[i].Address(spot), fragment.raw[i][j],
            Fragment::Within(index, depth) & strands_[i].Has(spot));
      }
    }
  }

 private:
  Strand<Fragment::kOperand> strands_[Fragment::kAcross];
};

// A block of `kThreads` copies `kSize` rows or columns to shared memory, in pieces of 16 bytes.
// Lines there are in the order in which neighbouring lanes read them.
template <class Fragment, int kSize, int kThreads>
class StagedLoader {
 public:
  static constexpr int kLineBytes = Fragment::kOperand.line_bytes(kSize, Fragment::kChunk);
  static constexpr int kStagedBytes = Fragment::kOperand.staged_bytes(kSize, Fragment::kChunk);

  FEDFLOCK_INLINE StagedLoader(const void* base, int first, int count) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const unsigned line = LineOf(i);
      const int index = kInnerIsDepth ? line / Fragment::kSize * Fragment::kSize +
                                            Fragment::Index(line % Fragment::kSize / 8, line % 8)
                                      : PieceOf(i) * kRun;
      strands_[i] = {base, first + index, count, kRun};
    }
  }

  FEDFLOCK_INLINE void StartCopies(int first, int depth, char* stage) const {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const unsigned line = LineOf(i);
      if (kLines * kPieces % kThreads != 0 && i == kCopies - 1 && line >= kLines) break;
      const int index = first + (kInnerIsDepth           ? PieceOf(i) * kRun
                                 : Fragment::kByMatrices ? line
                                                         : Fragment::Depth(line % 4, line / 4));
      const Spot spot = Strand<Fragment::kOperand>::AtDepth(index);
      StartCopy<kOverlaps>(strands_[i].Address(spot),
                           Fragment::Within(index, depth) & strands_[i].Has(spot),
                           stage + Offset(line, PieceOf(i)));
    }
  }

  // For the block's `tile`-th tile.
  static FEDFLOCK_INLINE void Load(const char* stage, int tile, Fragment& fragment) {
    if constexpr (Fragment::kByMatrices) {
      LoadByMatrices(stage, tile * Fragment::kSize, fragment);
    } else {
      LoadFloats(stage, tile * Fragment::kSize, fragment);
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
  // Lines without padding change the order of their pieces, so that eight fall in separate banks.
  static FEDFLOCK_INLINE unsigned Offset(unsigned line, unsigned piece) {
    if (Fragment::kByMatrices && kInnerIsDepth) piece ^= line / 2 % 4;
    return line * kLineBytes + piece * 16;
  }

  // Each load gives the words of one multiplication on the left, and of two on the right.
  static FEDFLOCK_INLINE void LoadByMatrices(const char* stage, int first, Fragment& fragment) {
    const auto group_of = [](int load, int matrix) {
      return Fragment::kLeft ? load / 2 * 2 + matrix % 2 : load;
    };
    const auto word_of = [](int load, int matrix) {
      return Fragment::kLeft ? load % 2 * 2 + matrix / 2 : matrix;
    };
    FEDFLOCK_UNROLL
    for (int load = 0; load < Fragment::kGroups; ++load) {
      // The lane's part and the constant part of the address are kept apart.
      const int group = first / 8 + group_of(0, Lane() / 8);
      const int word = word_of(load, Lane() / 8);
      uint32_t words[4];
      LoadMatrices<!kInnerIsDepth>(
          stage + (kInnerIsDepth
                       ? Offset(group * 8 + Lane() % 8, word) + group_of(load, 0) * 8 * kLineBytes
                       : Offset(word * 8 + Lane() % 8, group) + group_of(load, 0) * 16),
          words);
      FEDFLOCK_UNROLL
      for (int i = 0; i < 4; ++i) fragment.raw[group_of(load, i)][0][word_of(load, i)] = words[i];
    }
  }

  static FEDFLOCK_INLINE void LoadFloats(const char* stage, int first, Fragment& fragment) {
    constexpr int kWidth = Fragment::kWidth;
    struct alignas(4 * kWidth) Run {
      uint32_t words[kWidth];
    };
    FEDFLOCK_UNROLL
    for (int i = 0; i < Fragment::kAcross; ++i) {
      FEDFLOCK_UNROLL
      for (int j = 0; j < Fragment::kAlong; ++j) {
        const int line = kInnerIsDepth ? first + i * 8 + Lane() / 4 : j * 4 + Lane() % 4;
        const int element = kInnerIsDepth ? Fragment::Depth(Lane() % 4, j * kWidth)
                                          : first + Fragment::Index(i * kWidth, Lane() / 4);
        const Run run = *reinterpret_cast<const Run*>(stage + line * kLineBytes + element * 4);
        FEDFLOCK_UNROLL
        for (int k = 0; k < kWidth; ++k) fragment.raw[i][j][k] = run.words[k];
      }
    }
  }

  Strand<Fragment::kOperand> strands_[kCopies];
};

}  // namespace fedflock::kernels
