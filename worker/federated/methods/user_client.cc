#include <cmath>
#include <map>

#include "common/user_method.h"
#include "worker/federated/methods/methods.h"
#include "worker/federated/user_state.h"

namespace fedflock {
namespace {

// A user's `correct` and `send`, and the sums of the messages.
class UserClient final : public Method, private GradientRule {
 public:
  explicit UserClient(const MethodContext& context)
      : Method(context),
        state_(*context.user),
        correct_(state_.Function("correct")),
        send_(state_.Function("send")),
        start_(context.ParametersOf(context.server.model())),
        lr_(start_.new_zeros({})),
        round_(start_.new_zeros({})) {
    // In the order in which `Job::GuideSize` counts them.
    int64_t column = 0;
    for (const UserState::Entry& entry : state_.entries()) {
      if (entry.rows == nullptr ||
          !Reads(correct_ ? &correct_->proto() : nullptr, entry.declared.name()))
        continue;
      guide_columns_[&entry] = std::exchange(column, column + entry.width());
    }
  }

  void Begin(Round& round) override {
    if (correct_) round.rule = this;
    lr_.fill_(Optimizer(context().job.experiment.client().optimizer()).lr() *
              round.plan.client_lr_factor());
    round_.fill_(round.plan.round());
    for (const UserState::Entry& entry : state_.entries()) {
      if (entry.sum == nullptr) continue;
      const bool weighted = entry.declared.kind() == pb::UserMethod::State::mean;
      std::vector<int64_t> weights;
      for (const Visit& visit : round.visits)
        weights.push_back(weighted ? context().WeightOf(visit) : 1);
      entry.sum->Begin(std::move(weights),
                       weighted ? round.plan.planned_weight() : round.plan.cohort_size());
    }
  }

  void Start(const Round& round, absl::Span<const int64_t> positions, const ModelState& /*states*/,
             const at::Tensor& guides) override {
    for (const auto& [entry, column] : guide_columns_)
      UserState::Read(*entry, round.ClientsAt(positions), guides.narrow(1, column, entry->width()));
  }

  void Change(const Round& round, const Updates& updates) override {
    if (!send_) return;
    const std::vector<int64_t> clients = round.ClientsAt(updates.positions.host);
    const int64_t count = std::ssize(clients);
    const std::vector<at::Tensor> results = send_->CallForEach(
        count, [&](const std::string& name) { return SendInput(name, round, updates, clients); });
    for (const at::Tensor& result : results)
      updates.rejected.logical_or_(
          context().HasDiverged({result.reshape({count, -1}).contiguous()}));
    const bool on_host = context().space.on_host();
    if (on_host && updates.rejected.item<bool>()) return;

    at::Tensor update;
    for (int i = 0; i < std::ssize(results); ++i) {
      const UserState::Entry* entry = state_.Find(send_->proto().outputs(i).name());
      if (entry == nullptr) {
        update = results[i];
        continue;
      }
      const ModelState rows{RowsOf(*entry, results[i]), updates.states.integers};
      if (entry->rows != nullptr)
        entry->rows->rows.Write(clients, {rows.floats.narrow(1, 0, entry->width())});
      if (entry->sum == nullptr) continue;
      entry->sum->sink().Add(
          updates.thread, updates.positions,
          {on_host ? rows.floats : rows.floats.masked_fill(updates.rejected, NAN), rows.integers});
    }
    // Last, since another result may be a view of it.
    if (update.defined()) updates.values.copy_(update);
  }

  absl::Status Conclude(Round& round) override {
    for (const UserState::Entry& entry : state_.entries()) {
      if (entry.sum == nullptr) continue;
      const bool weighted = entry.declared.kind() == pb::UserMethod::State::mean;
      ASSIGN_OR_RETURN(
          const std::optional<bool> taken,
          entry.sum->TakeMean(context().collective, {.denominator = weighted ? 0.0 : 1.0}));
      if (taken) continue;
      // A sum that is taken forgets how far it was widened, so the later ones must wait: two that
      // overflow in turn would repeat the round forever.
      round.must_repeat = true;
      break;
    }
    return absl::OkStatus();
  }

 private:
  void Correct(const at::Tensor& gradients, const at::Tensor& weights,
               const at::Tensor& guides) const override {
    gradients.copy_(correct_.value().CallForEach(gradients.size(0), [&](const std::string& name) {
      if (name == "gradient" || name == "weights") return name == "gradient" ? gradients : weights;
      const auto guide = guide_columns_.find(state_.Find(name));
      return guide == guide_columns_.end()
                 ? SharedInput(name)
                 : guide->first->Shaped(guides.narrow(1, guide->second, guide->first->width()));
    })[0]);
  }

  at::Tensor SharedInput(const std::string& name) const {
    if (name == "start") return start_;
    if (name == "lr" || name == "round") return name == "lr" ? lr_ : round_;
    return state_.ServerValue(name);
  }

  at::Tensor SendInput(const std::string& name, const Round& round, const Updates& updates,
                       absl::Span<const int64_t> clients) const {
    const MethodContext& run = context();
    if (name == "update") return updates.values;
    if (name == "noise" || name == "uniform")
      return run.space.UserDraws(name, run.job.experiment.seed(), round.plan.round(), clients);
    if (name == "steps" || name == "examples") {
      const auto count = [&](int64_t position) {
        const Visit& visit = round.visits[position];
        return static_cast<double>(name == "steps" ? visit.Work(run.job).steps
                                                   : run.job.store.ClientSize(visit.client));
      };
      return run.space.Column(updates.positions.host, count).squeeze(1);
    }
    const UserState::Entry* entry = state_.Find(name);
    if (entry == nullptr || entry->rows == nullptr) return SharedInput(name);
    const at::Tensor rows = start_.new_empty({std::ssize(clients), entry->width()});
    UserState::Read(*entry, clients, rows);
    return entry->Shaped(rows);
  }

  // As the floats of the entry's layout.
  static at::Tensor RowsOf(const UserState::Entry& entry, const at::Tensor& result) {
    const Shape shape{result.size(0), entry.layout.float_size()};
    if (result.sizes() == at::IntArrayRef(shape)) return result.contiguous();
    at::Tensor rows = result.new_zeros(shape);
    entry.Shaped(rows).copy_(result);
    return rows;
  }

  UserState& state_;
  const std::optional<UserFunction> correct_;
  const std::optional<UserFunction> send_;
  const at::Tensor start_;
  const at::Tensor lr_;
  const at::Tensor round_;
  // Where the client state that `correct` reads lies in a guide.
  std::map<const UserState::Entry*, int64_t> guide_columns_;
};

}  // namespace

std::unique_ptr<Method> MakeUserClient(const MethodContext& context) {
  return std::make_unique<UserClient>(context);
}

}  // namespace fedflock
