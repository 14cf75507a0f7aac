#pragma once

#include "worker/kernels/loaders.cuh"
#include "worker/kernels/value.cuh"

// A matrix product for each slot, on the tensor cores. A `Role` says where its operands are, and
// takes its results: `Prepare(row, column, values)` may load, and `Commit` stores what that gave.
namespace fedflock::kernels {

// One warp's part of the result.
template <ProductShape kShape>
class Tile {
 public:
  using Left = Fragment<kShape, true>;
  using Right = Fragment<kShape, false>;

  struct Words {
    uint32_t left[Left::kGroups][4];
    uint32_t right[Right::kGroups][4];

    FEDFLOCK_INLINE Words(const Left& from_left, const Right& from_right) {
      FEDFLOCK_UNROLL
      for (int i = 0; i < Left::kGroups * 4; ++i) left[i / 4][i % 4] = from_left.Word(i / 4, i % 4);
      FEDFLOCK_UNROLL
      for (int i = 0; i < Right::kGroups * 4; ++i)
        right[i / 4][i % 4] = from_right.Word(i / 4, i % 4);
    }
  };

  FEDFLOCK_INLINE void Add(const Words& words) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < Left::kGroups / 2; ++i) {
      FEDFLOCK_UNROLL
      for (int j = 0; j < Right::kGroups; ++j)
        Multiply(words.left[2 * i], words.left[2 * i + 1], words.right[j], sums_[i][j]);
    }
  }

  // The tile starts at `corner`, and may reach past the last of `rows` or the last column.
  template <class Role>
  FEDFLOCK_INLINE void Deliver(const Role& role, Pair corner, int rows) const {
    constexpr int kRows = Left::kGroups / kPooled;
    // In batches, which bounds the registers of the loads under way.
    constexpr int kAtOnce = Min(kRows, Max(8 / kPieces, 1));
    const auto row_of = [&](int i) {
      return (corner.y + Left::Index(i * kPooled, Lane() / 4)) / kPooled;
    };
    const auto column_of = [&](int piece) {
      return corner.x + Right::Index(GroupOf(piece * kRun), Lane() % 4 * 2 + HalfOf(piece * kRun));
    };
    FEDFLOCK_UNROLL
    for (int first = 0; first < kRows; first += kAtOnce) {
      decltype(role.Prepare(0, 0, Result(0, 0))) prepared[kAtOnce][kPieces];
      FEDFLOCK_UNROLL
      for (int i = 0; i < kAtOnce * kPieces; ++i) {
        prepared[i / kPieces][i % kPieces] =
            role.Prepare(Min(row_of(first + i / kPieces), rows / kPooled - 1),
                         Min(column_of(i % kPieces), kShape.columns - kRun),
                         Result(first + i / kPieces, i % kPieces));
      }
      FEDFLOCK_UNROLL
      for (int i = 0; i < kAtOnce * kPieces; ++i) {
        const int row = row_of(first + i / kPieces);
        const int column = column_of(i % kPieces);
        if (row < rows / kPooled && (kShape.columns % Right::kSize == 0 || column < kShape.columns))
          role.Commit(row, column, prepared[i / kPieces][i % kPieces]);
      }
    }
  }

 private:
  // The rows of which a result is the largest.
  static constexpr int kPooled = kShape.left.patches.in_blocks != 0 ? 4 : 1;
  static constexpr int kNeighbours = Right::kNeighbours;
  // A lane has this many pieces of a row, each of `kRun` neighbouring columns.
  static constexpr int kRun = Min(2 * kNeighbours, 4);
  static constexpr int kPieces = 2 * Right::kGroups / kRun;

  // For a lane's `i`-th column: its group, and which of the lane's two members of that it is.
  static FEDFLOCK_INLINE int GroupOf(int i) {
    return i / (2 * kNeighbours) * kNeighbours + i % kNeighbours;
  }
  static FEDFLOCK_INLINE int HalfOf(int i) { return i / kNeighbours % 2; }

  FEDFLOCK_INLINE auto Result(int row, int piece) const {
    const auto of_group = [&](int group) {
      return Floats<kRun>::Of([&](int i) {
        return sums_[group / 2][GroupOf(piece * kRun + i)]
                    [group % 2 * 2 + HalfOf(piece * kRun + i)];
      });
    };
    if constexpr (kPooled == 1) {
      return of_group(row);
    } else {
      Largest<kRun> largest(of_group(row * kPooled), 0);
      FEDFLOCK_UNROLL
      for (int i = 1; i < kPooled; ++i) largest.Offer(of_group(row * kPooled + i), i);
      return largest;
    }
  }

  static FEDFLOCK_INLINE void Multiply(const uint32_t (&upper)[4], const uint32_t (&lower)[4],
                                       const uint32_t (&right)[4], float (&sums)[4]) {
    const auto multiply = [&](auto of_left, auto of_right, float (&into)[4]) {
      FEDFLOCK_UNROLL
      for (int i = 0; i < 4; i += 2) {
        const uint32_t a[4] = {of_left(upper[i]), of_left(lower[i]), of_left(upper[i + 1]),
                               of_left(lower[i + 1])};
        const uint32_t b[2] = {of_right(right[i]), of_right(right[i + 1])};
        kShape.precision == kBf16 ? MultiplyBf16(a, b, into) : MultiplyTf32(a, b, into);
      }
    };
    const auto head = [](uint32_t word) {
      return kShape.precision == kBf16 ? word : RoundToTf32(FloatOf(word));
    };
    if constexpr (kShape.precision != kFp32) {
      multiply(head, head, sums);
    } else {
      // A float is the sum of two tf32 values, and the product of the two tails is below its last
      // bit. Tensor cores truncate their sums, so the long one is kept outside them.
      const auto tail = [&](uint32_t word) {
        return RoundToTf32(FloatOf(word) - FloatOf(head(word)));
      };
      float part[4] = {};
      multiply(tail, head, part);
      multiply(head, tail, part);
      multiply(head, head, part);
      FEDFLOCK_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += part[i];
    }
  }

  float sums_[Left::kGroups / 2][Right::kGroups][4] = {};
};

// The role that keeps one part of a split product.
template <ProductShape kShape>
struct Part {
  static constexpr int kSize = kShape.rows.At(kShape.batch) * kShape.columns;

  FEDFLOCK_INLINE Part(const LayerArguments& arguments, int split)
      : values(Kept(arguments.scratch[GridRow()] + int64_t{split} * kSize)) {}

  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> Prepare(int /*row*/, int /*column*/, Floats<kCount> sums) const {
    return sums;
  }
  template <int kCount>
  FEDFLOCK_INLINE void Commit(int row, int column, const Floats<kCount>& sums) const {
    sums.Store(values, row * kShape.columns + column);
  }

  float* values;
};

template <ProductShape kShape, class Role>
class Product : public LayerKernel {
 public:
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    constexpr Count kRows = kShape.rows;
    constexpr Count kDepth = kShape.depth;
    constexpr int kBlocksAcross = Groups(kShape.columns, kBlockColumns);
    const int batch = Min(RowCount(arguments), kShape.batch);
    const int rows = kRows.fixed + kRows.per_row * batch;
    const int depth = kDepth.fixed + kDepth.per_row * batch;

    // Neighbouring blocks share the most.
    constexpr int kFixedDown = Groups(kRows.fixed, kBlockRows);
    const unsigned rest = BlockInRow() / kBlocksAcross;
    const int split = kFixedDown > 0 ? rest / Max(kFixedDown, 1) : rest % kSplits;
    const int down = kFixedDown > 0 ? rest % Max(kFixedDown, 1) : rest / kSplits;
    const Pair block{down * kBlockRows,
                     static_cast<int>(BlockInRow() % kBlocksAcross) * kBlockColumns};
    const Pair corner{block.y + WarpDown() * Left::kSize, block.x + WarpAcross() * Right::kSize};
    const bool wanted = corner.y < rows && corner.x < kShape.columns;
    if (kStages > 1 ? block.y >= rows : !wanted) return;

    const int share = Groups(Groups(depth, kChunk), kSplits) * kChunk;
    const int begin = kSplits > 1 ? split * share : 0;
    const int end = kSplits > 1 ? Min(begin + share, depth) : depth;
    const Role role(arguments);
    Tile<kShape> tile;
    if constexpr (kStages > 1) {
      AddStaged(role, block, rows, begin, end, wanted, tile);
      if (!wanted) return;
    } else {
      AddDirect(role, corner, rows, begin, end, tile);
    }
    if constexpr (kSplits > 1) {
      tile.Deliver(Part<kShape>(arguments, split), corner, rows);
    } else {
      tile.Deliver(role, corner, rows);
    }
  }

 private:
  using Left = typename Tile<kShape>::Left;
  using Right = typename Tile<kShape>::Right;
  using Words = typename Tile<kShape>::Words;
  static constexpr int kChunk = kShape.chunk();
  static constexpr int kStages = kShape.tiling.stages;
  static constexpr int kSplits = kShape.tiling.splits;
  static constexpr int kBlockRows = kShape.tiling.block().y;
  static constexpr int kBlockColumns = kShape.tiling.block().x;
  static constexpr int kThreads = kShape.tiling.threads();
  static constexpr bool kOneChunk = kShape.depth.At(kShape.batch) <= kChunk && kSplits == 1;

  static FEDFLOCK_INLINE int WarpDown() {
    return ThreadInBlock() / kWarpSize / kShape.tiling.warps.x;
  }
  static FEDFLOCK_INLINE int WarpAcross() {
    return ThreadInBlock() / kWarpSize % kShape.tiling.warps.x;
  }

  static FEDFLOCK_INLINE void AddDirect(const Role& role, Pair corner, int rows, int begin, int end,
                                        Tile<kShape>& tile) {
    const DirectLoader<Left> left_loader(role.left(), corner.y, rows);
    const DirectLoader<Right> right_loader(role.right(), corner.x, kShape.columns);
    Left left;
    Right right;
    const auto load = [&](int first) {
      left_loader.Load(first, end, left);
      right_loader.Load(first, end, right);
    };
    if (begin >= end) return;
    if constexpr (kOneChunk) {
      load(0);
      tile.Add({left, right});
    } else {
      if (kStages == 1) load(begin);
      FEDFLOCK_NO_UNROLL
      for (int first = begin; first < end; first += kChunk) {
        if (kStages == 0) load(first);
        const Words words(left, right);
        if (kStages == 1 && first + kChunk < end) load(first + kChunk);
        tile.Add(words);
      }
    }
  }

  static FEDFLOCK_INLINE void AddStaged(const Role& role, Pair block, int rows, int begin, int end,
                                        bool wanted, Tile<kShape>& tile) {
    using LeftLoader = StagedLoader<Left, kBlockRows, kThreads>;
    using RightLoader = StagedLoader<Right, kBlockColumns, kThreads>;
    constexpr int kStageBytes = kShape.stage_bytes();
    const LeftLoader left_loader(role.left(), block.y, rows);
    const RightLoader right_loader(role.right(), block.x, kShape.columns);
    const auto start_copies = [&](int first, int stage) {
      char* memory = SharedMemory() + stage * kStageBytes;
      if (first < end) {
        left_loader.StartCopies(first, end, memory);
        right_loader.StartCopies(first, end, memory + LeftLoader::kStagedBytes);
      }
      EndCopyGroup();
    };
    FEDFLOCK_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage) start_copies(begin + stage * kChunk, stage);
    int stage = 0;
    int spent = kStages - 1;
    FEDFLOCK_NO_UNROLL
    for (int first = begin; first < end; first += kChunk) {
      AwaitCopyGroups<kStages - 2>();
      AwaitBlock();
      start_copies(first + (kStages - 1) * kChunk, spent);
      if (wanted) {
        const char* memory = SharedMemory() + stage * kStageBytes;
        Left left;
        Right right;
        LeftLoader::Load(memory, WarpDown(), left);
        RightLoader::Load(memory + LeftLoader::kStagedBytes, WarpAcross(), right);
        tile.Add({left, right});
      }
      spent = stage;
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
  }
};

// Follows a split `Product`, with a thread for each four results.
template <ProductShape kShape, class Role>
struct JoinParts : LayerKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    const unsigned index = ThreadInRow() * 4;
    const int row = index / kShape.columns;
    const int column = index % kShape.columns;
    if (row >= kShape.rows.fixed + kShape.rows.per_row * RowCount(arguments)) return;
    Floats<4> sums{};
    FEDFLOCK_UNROLL_SOME
    for (int split = 0; split < kShape.tiling.splits; ++split)
      sums = sums + Floats<4>::Load(Part<kShape>(arguments, split).values, index);
    const Role role(arguments);
    role.Commit(row, column, role.Prepare(row, column, sums));
  }
};

// The three products of a convolution or a linear layer. Its weight has a row for each tap and
// channel of the input, and a column for each channel of the output.

template <ValueShape kIn, ValueShape kOut, bool kBiased>
class Forward {
 public:
  FEDFLOCK_INLINE explicit Forward(const LayerArguments& arguments)
      : arguments_(arguments),
        out_(arguments, arguments.out),
        bias_(Kept(arguments.bias[GridRow()])) {}

  FEDFLOCK_INLINE const void* left() const {
    return Value<kIn>(arguments_, arguments_.in).values();
  }
  FEDFLOCK_INLINE const void* right() const { return arguments_.weight[GridRow()]; }

  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> Prepare(int /*row*/, int column, Floats<kCount> sums) const {
    return kBiased ? sums + Floats<kCount>::Load(bias_, column) : sums;
  }
  template <int kCount>
  FEDFLOCK_INLINE Largest<kCount> Prepare(int row, int column, Largest<kCount> largest) const {
    largest.values = Prepare(row, column, largest.values);
    return largest;
  }
  template <typename Prepared>
  FEDFLOCK_INLINE void Commit(int row, int column, const Prepared& prepared) const {
    out_.Write(row * kOut.pitch + column, prepared);
  }

 private:
  const LayerArguments& arguments_;
  const Value<kOut> out_;
  const float* const bias_;
};

// For the input's pixels at the grid of `kPlaces`.
template <ValueShape kIn, ValueShape kOut, Patches kPlaces, bool kAdds>
class InputGradient {
 public:
  FEDFLOCK_INLINE explicit InputGradient(const LayerArguments& arguments)
      : arguments_(arguments), in_(arguments, arguments.in) {}

  FEDFLOCK_INLINE const void* left() const {
    return Value<kOut>(arguments_, arguments_.out).gradients();
  }
  FEDFLOCK_INLINE const void* right() const { return arguments_.weight[GridRow()]; }

  template <int kCount>
  FEDFLOCK_INLINE PendingGradient<kCount> Prepare(int row, int column, Floats<kCount> sums) const {
    return in_.Back(Matrix<kPlaces>::Outer(row).offset + column, sums);
  }
  template <int kCount>
  FEDFLOCK_INLINE void Commit(int row, int column, const PendingGradient<kCount>& gradient) const {
    in_.template WriteGradient<kAdds>(Matrix<kPlaces>::Outer(row).offset + column, gradient);
  }

 private:
  const LayerArguments& arguments_;
  const Value<kIn> in_;
};

// Row `kWeightRows`, if there is one, is the bias's gradient.
template <ValueShape kIn, ValueShape kOut, int kWeightRows>
class WeightGradient {
 public:
  FEDFLOCK_INLINE explicit WeightGradient(const LayerArguments& arguments)
      : arguments_(arguments),
        learning_(arguments),
        weight_(Kept(arguments.weight_target[GridRow()])),
        bias_offset_(
            static_cast<int>(arguments.bias_target.first - arguments.weight_target.first)) {}

  FEDFLOCK_INLINE const void* left() const {
    return Value<kIn>(arguments_, arguments_.in).values();
  }
  FEDFLOCK_INLINE const void* right() const {
    return Value<kOut>(arguments_, arguments_.out).gradients();
  }

  template <int kCount>
  FEDFLOCK_INLINE Floats<kCount> Prepare(int row, int column, Floats<kCount> sums) const {
    return learning_(Target(row, column), sums);
  }
  template <int kCount>
  FEDFLOCK_INLINE void Commit(int row, int column, const Floats<kCount>& values) const {
    values.Store(Target(row, column), 0);
  }

 private:
  FEDFLOCK_INLINE float* Target(int row, int column) const {
    return weight_ + (row < kWeightRows ? row * kOut.pitch : bias_offset_) + column;
  }

  const LayerArguments& arguments_;
  const Learning learning_;
  float* const weight_;
  const int bias_offset_;
};

}  // namespace fedflock::kernels
