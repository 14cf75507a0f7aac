#pragma once

// What a kernel is compiled for. The host fills these in and writes them out as template arguments,
// so they hold nothing but ints.
namespace fedflock::kernels {

inline constexpr int kWarpSize = 32;

constexpr int Min(int a, int b) { return a < b ? a : b; }
constexpr int Max(int a, int b) { return a < b ? b : a; }
constexpr int Groups(int count, int size) { return (count + size - 1) / size; }
// The largest power of two that divides `count`, up to `limit`.
constexpr int WidestRun(int count, int limit) { return Min(count & -count, limit); }

struct Pair {
  int y = 1;
  int x = 1;

  constexpr int area() const { return y * x; }
};

// An example between two layers: pixels in row order, each with its channels together.
struct ValueShape {
  Pair image;
  int channels = 0;
  // From one pixel to the next. Values and gradients in the gap are zero.
  int pitch = 0;
  // Of a value and of a gradient: 4 for fp32 and 2 for bf16.
  int bytes = 4;
  int gradient_bytes = 4;
  // What is done to it before it is stored, in this order. Its gradient is the one from before all
  // three. `unpooled` is the image before a 2x2 max-pool, and empty without one.
  Pair unpooled{0, 0};
  int relu = 0;
  // As in `DropoutRate`, with the scale's bits.
  int dropout_threshold = 0;
  int dropout_scale = 0;

  constexpr int size() const { return image.area() * pitch; }
  constexpr bool pooled() const { return unpooled.area() > 0; }
  constexpr Pair gradient_image() const { return pooled() ? unpooled : image; }
  constexpr int gradient_size() const { return gradient_image().area() * pitch; }
};

// Images read as a matrix of patches. Its outer index counts examples and the places of a grid. Its
// inner index counts the taps of a kernel and channels. Place p and tap t meet at the pixel
// origin + p * stride + t * dilation, which is zero outside the image. With one pixel, it is a
// plain matrix.
struct Patches {
  int bytes = 4;
  int channels = 0;
  int example_step = 0;
  int pixel_step = 0;
  Pair image;
  Pair grid;
  Pair kernel;
  Pair stride;
  Pair origin{0, 0};
  Pair dilation;
  // Whether the places go 2x2 block by block.
  int in_blocks = 0;
  // Whether an inner index of ones follows the last.
  int ones = 0;

  constexpr int inner_size() const { return kernel.area() * channels; }
  // How many neighbours along the inner index one load can take.
  constexpr int run() const { return WidestRun(channels, 16 / bytes); }
};

// As in the experiment.
inline constexpr int kFp32 = 0;
inline constexpr int kTf32 = 1;
inline constexpr int kBf16 = 2;

// How a product is divided. Each warp computes a tile.
struct Tiling {
  // Powers of two, from 16 by 8.
  Pair tile{16, 8};
  // The tiles of a block.
  Pair warps;
  // With 2 or more, a block's operands pass through that many buffers in shared memory. With 1 a
  // warp loads its next operands while it multiplies, and with 0 it does not look ahead.
  int stages = 0;
  // With more than 1, the depth is divided and a second kernel adds the parts in order.
  int splits = 1;

  constexpr int threads() const { return warps.area() * kWarpSize; }
  constexpr Pair block() const { return {tile.y * warps.y, tile.x * warps.x}; }
};

// An operand of a product, which is summed along one of its two indices.
struct Operand {
  Patches patches;
  int inner_is_depth = 0;

  // In shared memory: the bytes from line to line for `size` rows or columns, with the padding that
  // keeps a warp's reads in separate banks, and the bytes of all lines.
  constexpr int line_bytes(int size, int chunk) const {
    if (inner_is_depth == 0) return Max(size * patches.bytes, 32) + 16;
    return chunk * patches.bytes == 64 ? 64 : chunk * patches.bytes + 32;
  }
  constexpr int staged_bytes(int size, int chunk) const {
    return (inner_is_depth != 0 ? size : chunk) * line_bytes(size, chunk);
  }
};

// A size that may grow with the rows of a client's batch.
struct Count {
  int fixed = 0;
  int per_row = 0;

  constexpr int At(int rows) const { return fixed + per_row * rows; }
};

// One matrix product for each client.
struct ProductShape {
  int precision = kFp32;
  Operand left;
  Operand right;
  Count rows;
  int columns = 0;
  Count depth;
  // The most rows in a batch.
  int batch = 0;
  Tiling tiling;

  // The depth that is loaded at once.
  constexpr int chunk() const { return precision == kBf16 ? 32 : 16; }
  constexpr int stage_bytes() const {
    return left.staged_bytes(tiling.block().y, chunk()) +
           right.staged_bytes(tiling.block().x, chunk());
  }
};

inline constexpr int kMaxPool = 0;
inline constexpr int kAveragePool = 1;
inline constexpr int kAdaptivePool = 2;

// As in `PoolSpec`.
struct PoolShape {
  int kind = kMaxPool;
  Pair kernel;
  Pair stride;
  Pair padding{0, 0};
  int count_padding = 1;
};

inline constexpr int kNormThreads = 256;

// As in `NormSpec`.
struct NormShape {
  // 0 for batch norm.
  int groups = 0;
  int affine_stride = 0;

  // How many neighbouring channels a thread takes.
  constexpr int run(int channels) const { return WidestRun(channels / Max(groups, 1), 4); }
};

inline constexpr int kIdentity = 0;
inline constexpr int kTanh = 1;
inline constexpr int kSigmoid = 2;
inline constexpr int kGelu = 3;
inline constexpr int kGeluTanh = 4;

inline constexpr int kCrossEntropy = 0;
inline constexpr int kSquaredError = 1;
inline constexpr int kBinaryCrossEntropy = 2;

}  // namespace fedflock::kernels
