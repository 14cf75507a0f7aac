#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// The global model keeps its starting values of the private tensors, for clients that are new.
class PrivateLayers final : public Method {
 public:
  explicit PrivateLayers(const MethodContext& context)
      : Method(context), personal_(*context.personal) {
    const ModelState& model = context.server.model();
    global_ = personal_.form.PartsOf({model.floats.unsqueeze(0), model.integers.unsqueeze(0)});
    for (const at::Tensor& part : global_) first_values_.push_back(part.clone());
  }

  void Start(const Round& round, absl::Span<const int64_t> positions, const ModelState& states,
             const at::Tensor& /*guides*/) override {
    personal_.rows.Read(round.ClientsAt(positions), personal_.form.PartsOf(states));
  }

  void Keep(const Round& round, const Positions& positions, const ModelState& states) override {
    personal_.rows.Write(round.ClientsAt(positions.host), personal_.form.PartsOf(states));
  }

  void Change(const Round& /*round*/, const Updates& updates) override {
    for (const at::Tensor& part : personal_.form.PartsOf(updates.states)) part.zero_();
  }

  // Undoes the mean of the buffers, and any weight decay.
  absl::Status Commit(const Round& /*round*/) override {
    for (size_t i = 0; i < global_.size(); ++i) global_[i].copy_(first_values_[i]);
    return absl::OkStatus();
  }

 private:
  ClientRows& personal_;
  std::vector<at::Tensor> global_;
  std::vector<at::Tensor> first_values_;
};

}  // namespace

std::unique_ptr<Method> MakePrivateLayers(const MethodContext& context) {
  return std::make_unique<PrivateLayers>(context);
}

}  // namespace fedflock
