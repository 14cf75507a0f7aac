#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/robust_rule.h"
#include "worker/federated/user_state.h"

namespace fedflock {
namespace {

// One worker calls each of these functions and the others get its results, so all keep the same
// bits.

at::Tensor NumberLike(const at::Tensor& tensor, int64_t value) {
  return tensor.new_full({}, value);
}

// Buffers get the weighted mean.
class UserAggregate final : public RobustRule {
 public:
  explicit UserAggregate(const MethodContext& context)
      : RobustRule(context, /*whole_rows=*/true), function_(context.user->Function("aggregate")) {}

 private:
  absl::Status Combine(const Round& round) override {
    const MethodContext& run = context();
    return Reduce([&](const at::Tensor& rows) {
      const at::Tensor own_weights = UploadAll(weights(), run.device);
      const at::Tensor shares = own_weights.div(own_weights.sum()).to(at::kFloat);
      const int64_t parameters = run.layout().parameter_size();
      const at::Tensor update = function_.value().Call([&](const std::string& name) {
        if (name == "updates" || name == "shares")
          return name == "shares" ? shares : rows.narrow(1, 0, parameters);
        if (name == "weights") return run.ParametersOf(run.server.model());
        return name == "round" ? NumberLike(rows, round.plan.round()) : run.user->ServerValue(name);
      })[0];
      TORCH_CHECK(update.isfinite().all().item<bool>(),
                  "the method's `aggregate` gave values that are not finite");
      return at::cat({update, rows.slice(1, parameters).t().mv(shares)});
    });
  }

  const std::optional<UserFunction> function_;
};

// It takes the combined update from a sum of its own, and hands the server one row.
class UserServer final : public Method {
 public:
  explicit UserServer(const MethodContext& context)
      : Method(context), function_(context.user->Function("server_step")) {}

  void Begin(Round& round) override {
    context().server.Begin(std::vector<int64_t>(round.server_position() + 1, 1), 1);
    next_state_.clear();
  }

  absl::Status Conclude(Round& round) override {
    const MethodContext& run = context();
    ASSIGN_OR_RETURN(const std::optional<bool> any,
                     run.sum.TakeMean(run.collective, std::exchange(round.averaging, {})));
    round.must_repeat = !any;
    if (any != true) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const std::vector<int64_t> counts,
        GatherAll(run.collective, run.device, {std::ranges::count(round.rejected, false)}));
    std::vector<at::Tensor> results;
    if (run.collective.rank() == 0)
      results = Step(round, std::reduce(counts.begin(), counts.end()));
    const pb::Function& function = function_.value().proto();
    for (int i = 0; i < function.outputs_size(); ++i) {
      const UserState::Entry* entry = run.user->Find(function.outputs(i).name());
      if (entry != nullptr)
        RETURN_IF_ERROR(Share(*entry, results.empty() ? at::Tensor() : results[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Commit(const Round& /*round*/) override {
    for (const auto& [row, value] : next_state_) row.copy_(value);
    return absl::OkStatus();
  }

  // Its last value sets the scale of the next sum.
  void Archive(StateArchive& archive) override { context().sum.Archive(archive); }

 private:
  std::vector<at::Tensor> Step(const Round& round, int64_t cohort) const {
    const MethodContext& run = context();
    const at::Tensor weights = run.ParametersOf(run.server.model());
    const ModelState& combined = run.sum.model();
    const UserFunction& function = function_.value();
    std::vector<at::Tensor> results = function.Call([&](const std::string& name) {
      if (name == "update" || name == "weights")
        return name == "weights" ? weights : run.ParametersOf(combined);
      if (name == "noise" || name == "uniform")
        return run.space.UserDraws(name, run.job.experiment.seed(), round.plan.round(), {-1})
            .squeeze(0);
      if (name == "cohort" || name == "clients")
        return NumberLike(weights, name == "cohort" ? cohort : run.job.store.clients());
      return name == "round" ? NumberLike(weights, round.plan.round())
                             : run.user->ServerValue(name);
    });
    const ModelState row{combined.floats.unsqueeze(0).clone(), combined.integers.unsqueeze(0)};
    for (int i = 0; i < std::ssize(results); ++i) {
      const std::string& name = function.proto().outputs(i).name();
      TORCH_CHECK(results[i].isfinite().all().item<bool>(),
                  "the method's `server_step` gave values that are not finite in `", name, "`");
      if (name == "update" || name == "weights")
        run.ParametersOf(row).copy_(name == "update" ? results[i] : weights.sub(results[i]));
    }
    AddTo(run.server, round, row);
    return results;
  }

  // The other ranks add zeros to the value's bits.
  absl::Status Share(const UserState::Entry& entry, const at::Tensor& value) {
    const at::Tensor row = entry.row.new_zeros(entry.row.sizes());
    if (value.defined()) entry.Shaped(row).copy_(value);
    next_state_.emplace_back(entry.row, row);
    return context().collective.AllReduce(row.view(at::kLong));
  }

  const std::optional<UserFunction> function_;
  // Pairs of a tensor of the server's and the value that it gets if the round stands.
  std::vector<std::pair<at::Tensor, at::Tensor>> next_state_;
};

}  // namespace

std::unique_ptr<Method> MakeUserAggregate(const MethodContext& context) {
  return std::make_unique<UserAggregate>(context);
}

std::unique_ptr<Method> MakeUserServer(const MethodContext& context) {
  return std::make_unique<UserServer>(context);
}

}  // namespace fedflock
