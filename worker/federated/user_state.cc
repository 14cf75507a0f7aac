#include "worker/federated/user_state.h"

#include "common/user_method.h"

namespace fedflock {
namespace {

StateLayout LayoutOf(const pb::UserMethod::State& state, const StateLayout& model) {
  if (state.is_vector()) return model;
  pb::ModelGraph single;
  single.add_state()->add_shape(ElementCount(state.shape()));
  return StateLayout(single);
}

}  // namespace

at::Tensor UserState::Entry::Shaped(const at::Tensor& rows) const {
  if (declared.is_vector()) return rows.narrow(-1, 0, width());
  Shape shape(rows.sizes().begin(), rows.sizes().end() - 1);
  shape.insert(shape.end(), declared.shape().begin(), declared.shape().end());
  return rows.narrow(-1, 0, ElementCount(declared.shape())).view(shape);
}

UserState::UserState(const Job& job, const StateLayout& layout, ClientMemory& memory,
                     Collective& collective, Device& device, ThreadPool& pool)
    : method_(job.model.method()),
      device_(device),
      order_(std::make_shared<VectorOrder>(layout, device)) {
  for (const pb::UserMethod::State& state : method_.state()) {
    Entry& entry = entries_.emplace_back(state, LayoutOf(state, layout));
    if (IsMessage(state)) entry.sum = ServerState::ForSums(entry.layout, collective, device, pool);
    // A message's row is its sum's model.
    const ModelState zeros =
        entry.sum != nullptr ? entry.sum->model() : ModelState::Zeros(entry.layout, device.torch());
    entry.row = zeros.floats.narrow(0, 0, entry.width());
    entry.Shaped(entry.row).fill_(state.initial());
    if (state.is_vector()) order_->ClearPadding(entry.row);
    if (state.kind() == pb::UserMethod::State::client)
      entry.rows = &memory.Add(RowForm::OfParameters(entry.layout));
    if (entry.sum != nullptr) entry.sum->Measure();
  }
}

const UserState::Entry* UserState::Find(const std::string& name) const {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.declared.name() == name; });
  return found == entries_.end() ? nullptr : &*found;
}

std::optional<UserFunction> UserState::Function(std::string_view name) const {
  const pb::Function* function = FindFunction(method_, name);
  if (function == nullptr) return std::nullopt;
  return std::optional<UserFunction>(std::in_place, *function, order_, device_.torch());
}

at::Tensor UserState::ServerValue(const std::string& name) const {
  const Entry* entry = Find(name);
  return entry == nullptr || entry->rows != nullptr ? at::Tensor() : entry->Shaped(entry->row);
}

void UserState::Read(const Entry& entry, absl::Span<const int64_t> clients, const at::Tensor& out) {
  const auto has_row = [&](int64_t client) { return entry.rows->rows.Has(client); };
  if (!std::ranges::all_of(clients, has_row)) out.copy_(entry.row);
  entry.rows->rows.Read(clients, {out});
}

// A message's last value sets the scale of its next sum.
void UserState::Archive(StateArchive& archive) {
  for (const Entry& entry : entries_) {
    if (entry.sum != nullptr) entry.sum->Archive(archive);
    if (entry.declared.kind() != pb::UserMethod::State::server) continue;
    const at::Tensor host = device_.Download(entry.row).Wait();
    archive.Elements(host.data_ptr<float>(), RowForm::OfParameters(entry.layout).offsets());
    if (archive.reading()) entry.row.copy_(device_.Upload(host));
  }
}

}  // namespace fedflock
