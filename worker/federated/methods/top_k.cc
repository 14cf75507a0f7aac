#include <ATen/TensorOperators.h>

#include "common/methods.h"
#include "worker/federated/methods/methods.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

class TopK final : public Method {
 public:
  explicit TopK(const MethodContext& context) : Method(context) {
    const pb::Compression::TopK& options = context.federated().compression().top_k();
    kept_ = KeptValues(options, context.job.model);
    if (options.error_feedback())
      errors_ = &context.memory.Add(RowForm::OfParameters(context.layout())).rows;
  }

  void Change(const Round& round, const Updates& updates) override {
    if (errors_ == nullptr) return KeepLargest(updates.values);
    const std::vector<int64_t> clients = round.ClientsAt(updates.positions.host);
    const at::Tensor owed = updates.values.new_zeros(updates.values.sizes());
    errors_->Read(clients, {owed});
    KeepLargest(updates.values.copy_(owed.add_(updates.values)));
    errors_->Write(clients, {owed.sub_(updates.values)});
  }

 private:
  void KeepLargest(const at::Tensor& values) const {
    const at::Tensor& numbers = context().space.numbers();
    if (context().space.on_host())
      return FlatKernels::Get().KeepLargest(numbers.const_data_ptr<int32_t>(), kept_,
                                            values.data_ptr<float>(), values.size(1));
    // Magnitudes order as their bits do, and the number breaks a tie.
    const at::Tensor ranks =
        values.abs().view(at::kInt).to(at::kLong) * (int64_t{1} << 32) - numbers;
    const at::Tensor largest =
        std::get<0>(ranks.topk(kept_, 1, /*largest=*/true, /*sorted=*/false));
    values.masked_fill_(ranks < largest.amin(1, /*keepdim=*/true), 0);
  }

  int64_t kept_ = 0;
  PagedRows* errors_ = nullptr;
};

}  // namespace

std::unique_ptr<Method> MakeTopK(const MethodContext& context) {
  return std::make_unique<TopK>(context);
}

}  // namespace fedflock
