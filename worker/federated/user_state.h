#pragma once

#include <deque>
#include <memory>
#include <string>

#include "worker/engine/user/user_function.h"
#include "worker/federated/client_memory.h"
#include "worker/federated/server_state.h"

namespace fedflock {

// The tensors that a user's method declares. Each is a row of floats: a vector in the engine's
// order, or the values of its shape and padding.
class UserState {
 public:
  struct Entry {
    const pb::UserMethod::State& declared;
    StateLayout layout;
    // For clients, the value that they start with. Otherwise the present one, which keeps its
    // address.
    at::Tensor row;
    ClientRows* rows = nullptr;
    std::unique_ptr<ServerState> sum;

    int64_t width() const { return layout.parameter_size(); }
    // A view of one row or several as the function sees it.
    at::Tensor Shaped(const at::Tensor& rows) const;
  };

  // The arguments must outlive it.
  UserState(const Job& job, const StateLayout& layout, ClientMemory& memory, Collective& collective,
            Device& device, ThreadPool& pool);

  std::deque<Entry>& entries() { return entries_; }
  // Null for a name that is not declared.
  const Entry* Find(const std::string& name) const;
  // Empty if the method has none of that name.
  std::optional<UserFunction> Function(std::string_view name) const;

  // A tensor of the server's, or a message as it was combined. Undefined for any other name.
  at::Tensor ServerValue(const std::string& name) const;
  // Fills [clients, width] with the clients' rows.
  static void Read(const Entry& entry, absl::Span<const int64_t> clients, const at::Tensor& out);

  void Archive(StateArchive& archive);

 private:
  const pb::UserMethod& method_;
  Device& device_;
  const std::shared_ptr<const VectorOrder> order_;
  std::deque<Entry> entries_;
};

}  // namespace fedflock
