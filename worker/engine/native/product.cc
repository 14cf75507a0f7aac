#include "worker/engine/native/product.h"

#include "worker/device/cpu.h"
#include "worker/engine/native/pointwise.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// Runs an fp32 product on operands rounded to bf16, which gives bf16's results on any CPU.
class RoundedProduct final : public Layer {
 public:
  RoundedProduct(const ProductSpec& spec, std::unique_ptr<Layer> product)
      : spec_(spec),
        product_(std::move(product)),
        x_(RoundUp(spec.max_rows * spec.in.size(), kLineFloats)),
        weight_(spec.weight_size()) {}

  int64_t scratch_floats() const override { return product_->scratch_floats(); }

  void Forward(const Pass& pass, const float* x, float* y) override {
    RoundToBf16(x, x_.data(), pass.rows * spec_.in.size());
    RoundToBf16(pass.weight, weight_.data(), std::ssize(weight_));
    product_->Forward(Rounded(pass), x_.data(), y);
  }

  void Backward(const Pass& pass, const float* /*x*/, const float* y, float* dy,
                float* dx) override {
    RoundToBf16(dy, dy, pass.rows * spec_.out.size());
    product_->Backward(Rounded(pass), x_.data(), y, dy, dx);
  }

 private:
  Pass Rounded(Pass pass) const {
    pass.weight = weight_.data();
    return pass;
  }

  const ProductSpec spec_;
  std::unique_ptr<Layer> product_;
  FloatBuffer x_;
  FloatBuffer weight_;
};

bool SuitsWinograd(const ProductSpec& spec) {
  if (!spec.IsPlain3x3()) return false;
  // The transforms of tiles pay only over enough channels, and that of the weights over enough
  // pixels.
  return spec.in.channels >= 16 && spec.out.channels >= 16 && spec.in.pitch % VectorLanes() == 0 &&
         spec.out.pixels() >= 9 && spec.max_rows * spec.out.pixels() >= 128;
}

bool SuitsDnnl(const ProductSpec& spec) {
  // Converting the weights at each step pays only where each is used many times.
  return !spec.blocked && spec.in.channels % kLineFloats == 0 &&
         spec.out.channels % kLineFloats == 0 && spec.max_rows * spec.out.pixels() >= 128;
}

bool SuitsSparseBackward(const ProductSpec& spec) {
  // The weights are transposed at each step, and should stay in the second-level cache.
  return !spec.linear && spec.dilation == Extent{} && spec.max_rows * spec.out.pixels() >= 128 &&
         spec.weight_size() <= (1 << 18) && spec.Framed().size() <= INT32_MAX;
}

// The way with the fewest multiplications for each pair of channels.
std::unique_ptr<Layer> MakeBlockedProduct(const ProductSpec& spec) {
  // Transforming the weight takes about as long as multiplying this many tiles by it.
  constexpr int64_t kTransformTiles = 8;
  int64_t least = 0;
  for (int64_t place = 0; place < spec.kernel.area(); ++place) {
    for (int64_t pixel = 0; pixel < spec.out.pixels(); ++pixel)
      least += spec.PixelUnder(place, pixel) < 0 ? 0 : spec.max_rows;
  }
  int64_t best = 0;
  const bool two_by_two = spec.in.image == Extent{2, 2} && spec.padding == Extent{1, 1};
  for (int64_t tile = two_by_two ? 2 : 3; spec.IsPlain3x3() && tile <= 4; ++tile) {
    const int64_t tiles =
        spec.max_rows * CeilDiv(spec.out.image.height, tile) * CeilDiv(spec.out.image.width, tile);
    const int64_t cost = (tiles + kTransformTiles) * WinogradPoints(tile);
    if (cost >= least) continue;
    least = cost;
    best = tile;
  }
  return best == 0 ? MakeTapConvolution(spec) : MakeBlockedWinograd(spec, best);
}

std::unique_ptr<Layer> MakeFloatProduct(const ProductSpec& spec) {
  if (spec.blocked) return MakeBlockedProduct(spec);
  if (spec.dense()) return MakeDenseProduct(spec);
  constexpr double kWinogradCost = 0.4;
  const bool winograd = SuitsWinograd(spec);
  std::unique_ptr<Layer> product = winograd          ? MakeWinogradConvolution(spec)
                                   : SuitsDnnl(spec) ? MakeDnnlConvolution(spec, /*bf16=*/false)
                                                     : MakeDirectProduct(spec);
  if (!SuitsSparseBackward(spec)) return product;
  return WithSparseBackward(spec, std::move(product), winograd ? kWinogradCost : 1);
}

}  // namespace

int64_t ProductSpec::PixelUnder(int64_t place, int64_t pixel) const {
  const int64_t y = pixel / out.image.width * stride.height +
                    place / kernel.width * dilation.height - padding.height;
  const int64_t x = pixel % out.image.width * stride.width + place % kernel.width * dilation.width -
                    padding.width;
  return y < 0 || y >= in.image.height || x < 0 || x >= in.image.width ? -1
                                                                       : y * in.image.width + x;
}

bool SuitsBlocks(const ProductSpec& spec, bool bf16) {
  // Blocks are multiplied in fp32, so beyond the smallest images bf16 is left to oneDNN.
  return !spec.linear && spec.in.channels % kBlockChannels == 0 &&
         spec.out.channels % kBlockChannels == 0 && spec.out.pixels() <= (bf16 ? 4 : 64);
}

std::unique_ptr<Layer> MakeProduct(const ProductSpec& spec, bool bf16) {
  if (!bf16) return MakeFloatProduct(spec);
  // Without AMX, bf16 multiplies at most twice as fast, which is less than Winograd saves.
  if (SuitsDnnl(spec) && (CpuHasAmx() || (CpuHasBf16() && !SuitsWinograd(spec)))) {
    return MakeDnnlConvolution(spec, bf16);
  }
  return std::make_unique<RoundedProduct>(spec, MakeFloatProduct(spec));
}

void AddBiasGradient(const ProductSpec& spec, const Pass& pass, const float* dy) {
  if (pass.bias_target == nullptr) return;
  AddColumnSums(dy, pass.rows * spec.out.pixels(), spec.out.pitch, pass.scale, pass.bias_target);
}

}  // namespace fedflock
