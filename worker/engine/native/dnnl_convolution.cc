#include <dnnl.hpp>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "worker/engine/native/pointwise.h"
#include "worker/engine/native/product.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;

// Larger passes go in parts of this many rows, which bounds the number of kernels to generate.
constexpr int64_t kMaxRows = 32;

const dnnl::engine& Cpu() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

memory::dims Dims(Extent extent, int64_t less = 0) {
  return {extent.height - less, extent.width - less};
}

// A primitive with its arguments. Their data is set before each run.
class Call {
 public:
  Call() = default;
  template <typename Description>
  Call(const Description& description, std::initializer_list<int> arguments)
      : primitive_(description.get()) {
    for (const int argument : arguments) {
      arguments_[argument] =
          memory(description.query_md(dnnl::query::exec_arg_md, argument), Cpu(), nullptr);
    }
  }

  void Run(const dnnl::stream& stream,
           std::initializer_list<std::pair<int, const void*>> data) const {
    for (const auto& [argument, address] : data) {
      if (address != nullptr) arguments_.at(argument).set_data_handle(const_cast<void*>(address));
    }
    try {
      primitive_.execute(stream, arguments_);
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
      throw;
    }
  }

 private:
  dnnl::primitive primitive_;
  std::unordered_map<int, memory> arguments_;
};

// The weights are copied into the layout that each kernel prefers, since those differ.
class DnnlConvolution final : public Layer {
 public:
  DnnlConvolution(const ProductSpec& spec, bool bf16)
      : spec_(spec),
        type_(bf16 ? Type::bf16 : Type::f32),
        stream_(Cpu()),
        x_(bf16 ? spec.max_rows * spec.in.size() : 0),
        dy_(bf16 ? std::min(spec.max_rows, kMaxRows) * spec.out.size() : 0),
        zero_bias_(spec.out.channels) {}

  void Forward(const Pass& pass, const float* x, float* y) override {
    if (!x_.empty()) ConvertToBf16(x, x_.data(), pass.rows * spec_.in.size());
    for (int64_t row = 0; row < pass.rows; row += kMaxRows) {
      Plan& plan = PlanFor(std::min(kMaxRows, pass.rows - row));
      plan.pack.Run(stream_, {{DNNL_ARG_FROM, pass.weight}, {DNNL_ARG_TO, packed_.data()}});
      plan.forward.Run(stream_,
                       {{DNNL_ARG_SRC, Input(x, row)},
                        {DNNL_ARG_WEIGHTS, packed_.data()},
                        {DNNL_ARG_BIAS, pass.bias == nullptr ? zero_bias_.data() : pass.bias},
                        {DNNL_ARG_DST, y + row * spec_.out.size()}});
    }
  }

  void Backward(const Pass& pass, const float* x, const float* /*y*/, float* dy,
                float* dx) override {
    AddBiasGradient(spec_, pass, dy);
    // All of dx comes first, since the weights' target may be the weights.
    if (dx != nullptr) {
      ForEachPart(pass, dy, /*converted=*/false,
                  [&](const Plan& plan, int64_t row, const void* part) {
                    plan.pack_for_data.Run(
                        stream_, {{DNNL_ARG_FROM, pass.weight}, {DNNL_ARG_TO, packed_.data()}});
                    plan.data.Run(stream_, {{DNNL_ARG_DIFF_DST, part},
                                            {DNNL_ARG_WEIGHTS, packed_.data()},
                                            {DNNL_ARG_DIFF_SRC, dx + row * spec_.in.size()}});
                  });
    }
    ForEachPart(pass, dy, dx != nullptr && pass.rows <= kMaxRows,
                [&](const Plan& plan, int64_t row, const void* part) {
                  plan.weights.Run(stream_, {{DNNL_ARG_SRC, Input(x, row)},
                                             {DNNL_ARG_DIFF_DST, part},
                                             {DNNL_ARG_DIFF_WEIGHTS, packed_.data()}});
                  plan.unpack.Run(stream_,
                                  {{DNNL_ARG_FROM, packed_.data()}, {DNNL_ARG_TO, pass.scratch}});
                  AddColumnSums(pass.scratch, 1, scratch_floats(), pass.scale, pass.weight_target);
                });
  }

  int64_t scratch_floats() const override { return spec_.weight_size(); }

 private:
  struct Plan {
    dnnl::convolution_forward::primitive_desc description;
    Call pack;
    Call forward;
    // The rest is made when first needed.
    bool has_backward = false;
    Call pack_for_data;
    Call data;
    Call weights;
    Call unpack;
  };

  const void* Input(const float* x, int64_t row) const {
    const int64_t offset = row * spec_.in.size();
    return x_.empty() ? static_cast<const void*>(x + offset) : &x_[offset];
  }

  template <typename Visit>
  void ForEachPart(const Pass& pass, const float* dy, bool converted, Visit visit) {
    for (int64_t row = 0; row < pass.rows; row += kMaxRows) {
      const int64_t rows = std::min(kMaxRows, pass.rows - row);
      const float* part = dy + row * spec_.out.size();
      if (!dy_.empty() && !converted) ConvertToBf16(part, dy_.data(), rows * spec_.out.size());
      Plan& plan = PlanFor(rows);
      if (!plan.has_backward) PlanBackward(rows, plan);
      visit(plan, row, dy_.empty() ? static_cast<const void*>(part) : dy_.data());
    }
  }

  static memory::desc Images(int64_t rows, const Geometry& geometry, Type type) {
    return {
        {rows, geometry.channels, geometry.image.height, geometry.image.width}, type, Tag::nhwc};
  }
  memory::desc PackedWeight(Type type) const {
    return {spec_.WeightArrangement().sizes, type, Tag::any};
  }
  memory::desc StoredWeight() const {
    return {spec_.WeightArrangement().sizes, Type::f32, spec_.dense() ? Tag::ohwi : Tag::hwio};
  }

  Call Reorder(const memory::desc& from, const memory::desc& to) {
    packed_.resize(std::max({packed_.size(), from.get_size(), to.get_size()}));
    return {dnnl::reorder::primitive_desc(Cpu(), from, Cpu(), to), {DNNL_ARG_FROM, DNNL_ARG_TO}};
  }

  Plan& PlanFor(int64_t rows) {
    const auto [entry, fresh] = plans_.try_emplace(rows);
    Plan& plan = entry->second;
    if (!fresh) return plan;
    dnnl::post_ops after;
    if (spec_.relu) after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    plan.description = {Cpu(),
                        dnnl::prop_kind::forward_training,
                        dnnl::algorithm::convolution_direct,
                        Images(rows, spec_.in, type_),
                        PackedWeight(type_),
                        memory::desc({spec_.out.channels}, Type::f32, Tag::x),
                        Images(rows, spec_.out, Type::f32),
                        Dims(spec_.stride),
                        Dims(spec_.dilation, 1),
                        Dims(spec_.padding),
                        Dims(spec_.padding),
                        attributes};
    plan.pack = Reorder(StoredWeight(), plan.description.weights_desc());
    plan.forward = {plan.description,
                    {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}};
    return plan;
  }

  void PlanBackward(int64_t rows, Plan& plan) {
    const memory::desc dy = Images(rows, spec_.out, type_);
    const dnnl::convolution_backward_data::primitive_desc data(
        Cpu(), dnnl::algorithm::convolution_direct, Images(rows, spec_.in, Type::f32),
        PackedWeight(type_), dy, Dims(spec_.stride), Dims(spec_.dilation, 1), Dims(spec_.padding),
        Dims(spec_.padding), plan.description);
    const dnnl::convolution_backward_weights::primitive_desc weights(
        Cpu(), dnnl::algorithm::convolution_direct, Images(rows, spec_.in, type_),
        PackedWeight(Type::f32), dy, Dims(spec_.stride), Dims(spec_.dilation, 1),
        Dims(spec_.padding), Dims(spec_.padding), plan.description);
    plan.pack_for_data = Reorder(StoredWeight(), data.weights_desc());
    plan.data = {data, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}};
    plan.weights = {weights, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};
    plan.unpack = Reorder(weights.diff_weights_desc(), StoredWeight());
    plan.has_backward = true;
  }

  const ProductSpec spec_;
  const Type type_;
  const dnnl::stream stream_;
  // By number of rows.
  std::map<int64_t, Plan> plans_;
  // Both are empty in fp32.
  AlignedBuffer<hwy::bfloat16_t> x_;
  AlignedBuffer<hwy::bfloat16_t> dy_;
  AlignedBuffer<uint8_t> packed_;
  const FloatBuffer zero_bias_;
};

}  // namespace

std::unique_ptr<Layer> MakeDnnlConvolution(const ProductSpec& spec, bool bf16) {
  return std::make_unique<DnnlConvolution>(spec, bf16);
}

}  // namespace fedflock
