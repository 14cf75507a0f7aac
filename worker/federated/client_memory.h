#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "proto/messages.pb.h"
#include "worker/collective/collective.h"
#include "worker/federated/paged_rows.h"
#include "worker/federated/row_form.h"
#include "worker/state_archive.h"

namespace fedflock {

// A row for each client that has written one. One worker holds it.
struct ClientRows {
  ClientRows(RowForm row_form, PagedRows::Capacity capacity, Device& device)
      : form(std::move(row_form)), rows(form.width(), capacity, device) {}

  const RowForm form;
  PagedRows rows;
};

// All that this worker's clients keep between rounds. All ranks make each call together.
class ClientMemory {
 public:
  // What each set of rows may use.
  struct Budget {
    int64_t device_bytes = 0;
    int64_t host_bytes = 0;

    PagedRows::Capacity For(int64_t rows, int64_t width) const;
  };

  // The last two must outlive it.
  ClientMemory(int64_t clients, int64_t cohort, Budget budget, Collective& collective,
               Device& device);

  const Budget& budget() const { return budget_; }
  ClientRows& Add(RowForm form);

  // Hands rows over to the workers that are about to train their clients.
  absl::Status Move(const google::protobuf::RepeatedPtrField<pb::Command::Round::Move>& moves);
  void RollBack();
  // Keeps what the round wrote, but for `rejected` clients.
  absl::Status Commit(absl::Span<const int64_t> rejected);

  // Reading gives client c to rank c modulo the ranks.
  absl::Status Archive(StateArchive& archive);

  // On rank 0, calls `visit` with the rows of all workers, in host memory: a few clients at a time,
  // in ascending order, and in groups that do not depend on the workers.
  using Visitor =
      absl::FunctionRef<void(absl::Span<const int64_t> clients, const at::Tensor& rows)>;
  absl::Status Collect(ClientRows& kept, Visitor visit);

 private:
  absl::Status MoveSome(PagedRows& rows, absl::Span<const pb::Command::Round::Move* const> moves);
  absl::Status CollectGroup(PagedRows& rows, absl::Span<const int64_t> clients,
                            const int64_t* holders, Visitor visit);
  absl::Status Restore(ClientRows& kept, StateArchive& archive);
  at::Tensor NewRows(int64_t count, int64_t width) const;

  const int64_t clients_;
  const int64_t cohort_;
  const Budget budget_;
  Collective& collective_;
  Device& device_;
  std::deque<ClientRows> sets_;
};

}  // namespace fedflock
