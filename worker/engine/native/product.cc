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
  if (spec.kernel != Extent{3, 3} || spec.stride != Extent{} || spec.dilation != Extent{})
    return false;
  // The transforms of tiles pay only over enough channels, and that of the weights over enough
  // pixels.
  return spec.in.channels >= 16 && spec.out.channels >= 16 && spec.in.pitch % VectorLanes() == 0 &&
         spec.out.pixels() >= 9 && spec.max_rows * spec.out.pixels() >= 128;
}

bool SuitsDnnl(const ProductSpec& spec) {
  // Converting the weights at each step pays only where each is used many times.
  return spec.in.channels % kLineFloats == 0 && spec.out.channels % kLineFloats == 0 &&
         spec.max_rows * spec.out.pixels() >= 128;
}

std::unique_ptr<Layer> MakeFloatProduct(const ProductSpec& spec) {
  if (spec.dense()) return MakeDenseProduct(spec);
  if (SuitsWinograd(spec)) return MakeWinogradConvolution(spec);
  return SuitsDnnl(spec) ? MakeDnnlConvolution(spec, /*bf16=*/false) : MakeDirectProduct(spec);
}

}  // namespace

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
