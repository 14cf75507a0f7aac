#include "worker/engine/user/row_function.h"

#include <ATen/ops/from_blob.h>

#include "common/user_method.h"
#include "worker/engine/torch/objective.h"
#include "worker/engine/user/user_function.h"

namespace fedflock {
namespace {

class GraphRowFunction final : public RowFunction {
 public:
  GraphRowFunction(const Job& job, const pb::Function& function, at::Device device)
      : function_(function, nullptr, device), output_shape_{-1} {
    output_shape_.insert(output_shape_.end(), job.model.output_shape().begin(),
                         job.model.output_shape().end());
    const auto target = std::ranges::find(function.inputs(), "target", &pb::Function::Port::name);
    if (target != function.inputs().end()) target_ = *target;
  }

  at::Tensor Values(const at::Tensor& outputs, const at::Tensor& targets) const override {
    const at::Tensor values = function_.Call([&](const std::string& name) {
      if (name == "output") return outputs.reshape(output_shape_);
      return (target_.sizes_size() == 1 ? targets.flatten() : targets)
          .to(target_.is_integer() ? at::kLong : at::kFloat);
    })[0];
    return values.reshape({targets.size(0)});
  }

  double Sum(const float* outputs, int64_t pitch, const Table& table,
             absl::Span<const int32_t> rows, float scale, float* gradient) const override {
    const int64_t count = std::ssize(rows);
    const int64_t width = ElementCount(absl::MakeSpan(output_shape_).subspan(1));
    at::Tensor given = HostView(outputs, {count, pitch}, at::kFloat)
                           .narrow(1, 0, width)
                           .clone(at::MemoryFormat::Contiguous);
    const at::Tensor targets = given.new_empty({count, table.targets});
    for (int64_t i = 0; i < count; ++i)
      std::ranges::copy(table.Targets(rows[i]), targets.data_ptr<float>() + i * table.targets);
    const at::Tensor values = Values(given.requires_grad_(gradient != nullptr), targets);
    if (gradient != nullptr)
      at::from_blob(gradient, {count, pitch}, at::kFloat)
          .zero_()
          .narrow(1, 0, width)
          .add_(Gradients(values, {given})[0], scale);
    return values.detach().sum(at::kDouble).item<double>();
  }

 private:
  const UserFunction function_;
  Shape output_shape_;
  pb::Function::Port target_;
};

}  // namespace

std::unique_ptr<RowFunction> RowFunction::Make(const Job& job, const pb::Function& function,
                                               const c10::Device* device) {
  return std::make_unique<GraphRowFunction>(job, function, device == nullptr ? at::kCPU : *device);
}

std::unique_ptr<RowFunction> RowFunction::LossOf(const Job& job, const c10::Device* device) {
  const pb::Function* loss = FindFunction(job.model.method(), "loss");
  return loss == nullptr ? nullptr : Make(job, *loss, device);
}

}  // namespace fedflock
