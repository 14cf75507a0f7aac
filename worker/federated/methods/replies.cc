#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <cstring>

#include "worker/federated/methods/methods.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// An update is the starting model minus the trained one, in every tensor.
class Replies final : public Method {
 public:
  explicit Replies(const MethodContext& context)
      : Method(context),
        form_(context.layout(), [](int /*tensor*/) { return true; }),
        host_row_(at::zeros({1, form_.width()}, at::kFloat)) {}

  // Before the sum begins, whose scale follows the weights.
  void Open(const Round& round) override {
    const std::string& bytes = round.plan.weights();
    TORCH_CHECK(bytes.size() == form_.offsets().size() * sizeof(float),
                "the weights do not fit the model");
    float* row = host_row_.data_ptr<float>();
    const char* next = bytes.data();
    for (const int32_t offset : form_.offsets()) {
      std::memcpy(row + offset, next, sizeof(float));
      next += sizeof(float);
    }
    const at::Tensor values = context().device.Upload(host_row_);
    int64_t column = 0;
    for (const at::Tensor& part : form_.PartsOf(Global())) {
      part.copy_(values.narrow(1, column, part.size(1)));
      column += part.size(1);
    }
    context().server.Measure();
    start_ = {BuffersOf(Global()).clone(), Global().integers.clone()};
    each_.assign(round.plan.reply() == pb::Command::Round::EACH_UPDATE ? round.visits.size() : 0,
                 "");
  }

  void Change(const Round& /*round*/, const Updates& updates) override {
    if (each_.empty()) return;
    const at::Tensor rows =
        Download({updates.states.floats.clone(), updates.states.integers.clone()});
    for (int64_t i = 0; i < rows.size(0); ++i)
      each_[updates.positions.host[i]] = BytesOfRow(rows[i]);
  }

  // The server's step then leaves the mean update in place of the parameters.
  absl::Status Conclude(Round& round) override {
    if (round.plan.reply() != pb::Command::Round::MEAN_UPDATE) return absl::OkStatus();
    context().ParametersOf(Global()).zero_();
    round.server_lr_factor = -1;
    return absl::OkStatus();
  }

  absl::Status Commit(const Round& round) override {
    for (std::string& update : each_) round.report.add_updates(std::move(update));
    if (round.plan.reply() == pb::Command::Round::MEAN_UPDATE && context().collective.rank() == 0)
      round.report.add_updates(BytesOfRow(Download(Global())));
    return absl::OkStatus();
  }

 private:
  ModelState Global() const {
    const ModelState& model = context().server.model();
    return {model.floats.unsqueeze(0), model.integers.unsqueeze(0)};
  }
  at::Tensor BuffersOf(const ModelState& states) const {
    return states.floats.slice(1, context().layout().parameter_size());
  }

  // It turns the buffers of `states` from values into updates.
  at::Tensor Download(const ModelState& states) const {
    BuffersOf(states).neg_().add_(start_.floats);
    states.integers.neg_().add_(start_.integers);
    const std::vector<at::Tensor> parts = form_.PartsOf(states);
    return context().device.Download(parts.size() == 1 ? parts[0] : at::cat(parts, 1)).Wait();
  }

  std::string BytesOfRow(const at::Tensor& row) const {
    const int64_t count = std::ssize(form_.offsets());
    FloatBuffer values(count);
    FlatKernels::Get().Gather(row.const_data_ptr<float>(), form_.offsets().data(), values.data(),
                              count);
    return std::string(BytesOf<float>(values));
  }

  const RowForm form_;
  const at::Tensor host_row_;
  // The buffers that the round started from.
  ModelState start_;
  // By position.
  std::vector<std::string> each_;
};

}  // namespace

std::unique_ptr<Method> MakeReplies(const MethodContext& context) {
  return std::make_unique<Replies>(context);
}

}  // namespace fedflock
