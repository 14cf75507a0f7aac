#include <ATen/ops/mul.h>
#include <ATen/ops/sub.h>

#include <cmath>

#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// The server's control c is the mean of all clients' controls c_i, which start at zero.
class Scaffold final : public Method {
 public:
  explicit Scaffold(const MethodContext& context)
      : Method(context),
        own_controls_(context.memory.Add(RowForm::OfParameters(context.layout())).rows),
        server_(ServerState::ForSums(context.layout(), context.collective, context.device,
                                     context.pool)),
        control_(context.ParametersOf(server_->model())) {}

  void Begin(Round& round) override {
    round.guide_strength = 1;
    server_->Begin(std::vector<int64_t>(round.visits.size(), 1), round.plan.cohort_size());
  }

  void Start(const Round& round, absl::Span<const int64_t> positions, const ModelState& /*states*/,
             const at::Tensor& guides) override {
    own_controls_.Read(round.ClientsAt(positions), {guides.zero_()});
    at::Tensor corrections = guides;
    at::sub_out(corrections, control_, guides);
  }

  // c_i changes by (x - y) / (steps * rate) - c.
  void Change(const Round& round, const Updates& updates) override {
    const MethodContext& run = context();
    const int64_t count = updates.values.size(0);
    const ModelState changes{updates.values.new_empty({count, run.layout().float_size()}),
                             updates.states.integers};
    changes.floats.slice(1, run.layout().parameter_size()).zero_();
    at::Tensor change = run.ParametersOf(changes);
    const double rate =
        run.job.experiment.client().optimizer().sgd().lr() * round.plan.client_lr_factor();
    if (rate >= kLeastRate) {
      const auto per_step = [&](int64_t position) {
        return 1 / (rate * static_cast<double>(round.visits[position].Work(run.job).steps));
      };
      at::mul_out(change, updates.values, run.space.Column(updates.positions.host, per_step))
          .sub_(control_);
    } else {
      change.zero_();
    }
    const std::vector<int64_t> clients = round.ClientsAt(updates.positions.host);
    const at::Tensor own = change.new_zeros(change.sizes());
    own_controls_.Read(clients, {own});
    own_controls_.Write(clients, {own.add_(change)});
    if (!run.space.on_host()) change.masked_fill_(updates.rejected, NAN);
    server_->sink().Add(updates.thread, updates.positions, changes);
  }

  absl::Status Conclude(Round& round) override {
    RETURN_IF_ERROR(server_->Reduce(context().collective));
    RETURN_IF_ERROR(context().collective.Wait());
    if (!server_->Fits()) round.must_repeat = true;
    return absl::OkStatus();
  }

  absl::Status Commit(const Round& /*round*/) override {
    RETURN_IF_ERROR(
        server_->Step({.rate = -1, .root_scale = 1},
                      {.denominator = static_cast<double>(context().job.store.clients())}));
    server_->Finish();
    return absl::OkStatus();
  }

  void Archive(StateArchive& archive) override { server_->Archive(archive); }

 private:
  // Where a schedule has brought the rate below this, steps say nothing of gradients.
  static constexpr double kLeastRate = 1e-15;

  PagedRows& own_controls_;
  const std::unique_ptr<ServerState> server_;
  const at::Tensor control_;
};

}  // namespace

std::unique_ptr<Method> MakeScaffold(const MethodContext& context) {
  return std::make_unique<Scaffold>(context);
}

}  // namespace fedflock
