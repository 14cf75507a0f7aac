#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

class FedProx final : public Method {
 public:
  using Method::Method;

  void Begin(Round& round) override {
    round.guide_strength = static_cast<float>(context().federated().algorithm().fedprox().mu());
  }

  void Start(const Round& /*round*/, absl::Span<const int64_t> /*positions*/,
             const ModelState& states, const at::Tensor& guides) override {
    guides.copy_(context().ParametersOf(states));
  }
};

}  // namespace

std::unique_ptr<Method> MakeFedProx(const MethodContext& context) {
  return std::make_unique<FedProx>(context);
}

}  // namespace fedflock
