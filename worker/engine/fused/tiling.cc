#include "worker/engine/fused/tiling.h"

#include <algorithm>
#include <bit>

namespace fedflock {
namespace {

using kernels::Groups;
using kernels::ProductShape;
using kernels::Tiling;

// What a block can have on every GPU since Ampere.
constexpr int kMaxSharedBytes = 99 << 10;
// One thread adds up the parts.
constexpr int kMaxSplits = 64;
constexpr int kLeastChunksInSplit = 4;

int RowsOf(const ProductShape& shape) { return shape.rows.At(shape.batch); }
int ChunksOf(const ProductShape& shape) {
  return Groups(shape.depth.At(shape.batch), shape.chunk());
}
bool Pools(const ProductShape& shape) { return shape.left.patches.in_blocks != 0; }
bool IsWholeLoads(const kernels::Operand& operand) {
  return operand.patches.run() * operand.patches.bytes == 16;
}
int PowerAbove(int count) { return static_cast<int>(std::bit_ceil<unsigned>(count)); }

}  // namespace

Tiling Fitted(Tiling tiling, const ProductShape& shape) {
  tiling.tile.y =
      std::max(std::min(tiling.tile.y, PowerAbove(RowsOf(shape))), Pools(shape) ? 32 : 16);
  tiling.tile.x = std::min(tiling.tile.x, PowerAbove(shape.columns));
  // Evenly, so that the last block has few idle warps.
  const auto spread = [](int tiles, int most) { return Groups(tiles, Groups(tiles, most)); };
  const int warps = tiling.warps.area();
  tiling.warps.x = spread(Groups(shape.columns, tiling.tile.x), tiling.warps.x);
  tiling.warps.y = spread(Groups(RowsOf(shape), tiling.tile.y), warps / tiling.warps.x);
  if (Pools(shape)) tiling.splits = 1;
  if (!IsWholeLoads(shape.left) || !IsWholeLoads(shape.right) || ChunksOf(shape) <= 1)
    tiling.stages = std::min(tiling.stages, 1);
  ProductShape tiled = shape;
  tiled.tiling = tiling;
  if (tiling.stages > 1)
    tiling.stages = std::min(tiling.stages, kMaxSharedBytes / tiled.stage_bytes());
  return tiling;
}

Tiling Filling(Tiling tiling, const ProductShape& shape, Occupancy occupancy, int warps) {
  tiling = Fitted(tiling, shape);
  const int64_t tiles =
      occupancy.slots * Groups(RowsOf(shape), tiling.tile.y) * Groups(shape.columns, tiling.tile.x);
  const int most = std::clamp(ChunksOf(shape) / kLeastChunksInSplit, 1, kMaxSplits);
  tiling.splits =
      static_cast<int>(std::clamp<int64_t>(occupancy.multiprocessors * warps / tiles, 1, most));
  return Fitted(tiling, shape);
}

Tiling ChooseTiling(const ProductShape& shape, Occupancy occupancy) {
  const bool shares = RowsOf(shape) >= 128 && shape.columns >= 32 && ChunksOf(shape) >= 4;
  return Filling(shares ? Tiling{{64, 32}, {2, 2}, 3} : Tiling{{32, 32}, {1, 4}, 1}, shape,
                 occupancy, 16);
}

}  // namespace fedflock
