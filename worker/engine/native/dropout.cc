#include "worker/engine/native/dropout.h"

#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

class Dropout final : public Layer {
 public:
  Dropout(double p, const Geometry& geometry) : rate_(p), geometry_(geometry) {}

  void Forward(const Pass& pass, const float* x, float* y) override { Apply(pass, x, y); }

  // Drawing the mask again is cheaper than keeping it.
  void Backward(const Pass& pass, const float* /*x*/, const float* /*y*/, float* dy,
                float* dx) override {
    Apply(pass, dy, dx);
  }

 private:
  void Apply(const Pass& pass, const float* in, float* out) const {
    const int64_t pixels = geometry_.pixels();
    for (int64_t row = 0; row < pass.rows; ++row) {
      const MaskSpan mask{
          pass.dropout_key,
          static_cast<uint32_t>((pass.first_row + row) * pixels * geometry_.channels),
          static_cast<uint32_t>(pixels)};
      FlatKernels::Get().Drop(in + row * geometry_.size(), rate_, mask,
                              out + row * geometry_.size(), geometry_.pitch, pixels);
    }
  }

  DropoutRate rate_;
  Geometry geometry_;
};

}  // namespace

std::unique_ptr<Layer> MakeDropout(double p, const Geometry& geometry) {
  return std::make_unique<Dropout>(p, geometry);
}

}  // namespace fedflock
