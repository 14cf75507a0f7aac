#include "worker/federated/client_memory.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace fedflock {
namespace {

// A checkpoint has a piece for each range of clients whose rows would hold this many floats, so a
// range in which nobody trained is not stored again.
constexpr int64_t kGroupFloats = int64_t{1} << 20;
// Ranks meet after sending this many floats.
constexpr int64_t kFloatsInTransit = int64_t{16} << 20;

int64_t RowsIn(int64_t floats, int64_t width) { return std::max<int64_t>(floats / width, 1); }
int64_t GroupSize(const RowForm& form) { return RowsIn(kGroupFloats, std::ssize(form.offsets())); }

}  // namespace

PagedRows::Capacity ClientMemory::Budget::For(int64_t rows, int64_t width) const {
  const int64_t row_bytes = width * int64_t{sizeof(float)};
  const int64_t on_device = std::min(rows, device_bytes / row_bytes);
  return {on_device, std::min(rows - on_device, host_bytes / row_bytes)};
}

ClientMemory::ClientMemory(int64_t clients, int64_t cohort, Budget budget, Collective& collective,
                           Device& device)
    : clients_(clients),
      cohort_(cohort),
      budget_(budget),
      collective_(collective),
      device_(device) {}

ClientRows& ClientMemory::Add(RowForm form) {
  const PagedRows::Capacity capacity = budget_.For(clients_ + cohort_, form.width());
  return sets_.emplace_back(std::move(form), capacity, device_);
}

at::Tensor ClientMemory::NewRows(int64_t count, int64_t width) const {
  return at::zeros({count, width}, at::dtype(at::kFloat).device(device_.torch()));
}

absl::Status ClientMemory::Move(
    const google::protobuf::RepeatedPtrField<pb::Command::Round::Move>& moves) {
  const absl::Span<const pb::Command::Round::Move* const> all(moves.data(), moves.size());
  for (ClientRows& set : sets_) {
    const int64_t at_once = RowsIn(kFloatsInTransit, set.form.width());
    for (int64_t first = 0; first < std::ssize(all); first += at_once) {
      if (first > 0) RETURN_IF_ERROR(Barrier(collective_, device_));
      RETURN_IF_ERROR(MoveSome(set.rows, all.subspan(first, at_once)));
    }
  }
  return absl::OkStatus();
}

// A last column says whether the client has a row at all.
absl::Status ClientMemory::MoveSome(PagedRows& rows,
                                    absl::Span<const pb::Command::Round::Move* const> moves) {
  const int64_t width = rows.width();
  std::vector<std::vector<int64_t>> leaving(collective_.size());
  std::vector<std::vector<int64_t>> coming(collective_.size());
  for (const pb::Command::Round::Move* move : moves) {
    if (move->from() == collective_.rank()) leaving[move->to()].push_back(move->client());
    if (move->to() == collective_.rank()) coming[move->from()].push_back(move->client());
  }
  std::vector<Parcel> sends;
  std::vector<Parcel> receives;
  for (int peer = 0; peer < collective_.size(); ++peer) {
    if (!coming[peer].empty())
      receives.push_back({peer, NewRows(std::ssize(coming[peer]), width + 1)});
    if (leaving[peer].empty()) continue;
    const at::Tensor parcel =
        sends.emplace_back(peer, NewRows(std::ssize(leaving[peer]), width + 1)).tensor;
    rows.Read(leaving[peer], {parcel.narrow(1, 0, width)});
    std::vector<float> held;
    for (const int64_t client : leaving[peer]) {
      held.push_back(rows.Has(client) ? 1 : 0);
      rows.Erase(client);
    }
    parcel.select(1, width).copy_(UploadAll(held, device_));
  }
  RETURN_IF_ERROR(collective_.Exchange(sends, receives));
  RETURN_IF_ERROR(collective_.Wait());
  for (const auto& [peer, parcel] : receives) {
    rows.Write(coming[peer], {parcel.narrow(1, 0, width)});
    const at::Tensor held = device_.Download(parcel.select(1, width).contiguous()).Wait();
    for (size_t i = 0; i < coming[peer].size(); ++i) {
      if (held.const_data_ptr<float>()[i] == 0) rows.Discard(coming[peer][i]);
    }
  }
  return rows.Commit();
}

void ClientMemory::RollBack() {
  for (ClientRows& set : sets_) set.rows.RollBack();
}

absl::Status ClientMemory::Commit(absl::Span<const int64_t> rejected) {
  for (ClientRows& set : sets_) {
    for (const int64_t client : rejected) set.rows.Discard(client);
    RETURN_IF_ERROR(set.rows.Commit());
  }
  return absl::OkStatus();
}

absl::Status ClientMemory::Collect(ClientRows& kept, Visitor visit) {
  PagedRows& rows = kept.rows;
  // One more than the rank that holds each client, or 0.
  std::vector<int64_t> own(clients_);
  for (const int64_t client : rows.Keys()) own[client] = collective_.rank() + 1;
  ASSIGN_OR_RETURN(const std::vector<int64_t> holders,
                   SumAll(collective_, device_, std::move(own)));
  const int64_t group = GroupSize(kept.form);
  int64_t in_transit = 0;
  for (int64_t first = 0; first < clients_; first += group) {
    std::vector<int64_t> clients;
    for (int64_t client = first; client < std::min(first + group, clients_); ++client) {
      if (holders[client] > 0) clients.push_back(client);
    }
    if (clients.empty()) continue;
    RETURN_IF_ERROR(CollectGroup(rows, clients, holders.data(), visit));
    in_transit += std::ssize(clients) * rows.width();
    if (in_transit < kFloatsInTransit) continue;
    in_transit = 0;
    RETURN_IF_ERROR(Barrier(collective_, device_));
  }
  return rows.Commit();
}

absl::Status ClientMemory::CollectGroup(PagedRows& rows, absl::Span<const int64_t> clients,
                                        const int64_t* holders, Visitor visit) {
  std::vector<std::vector<int64_t>> places(collective_.size());
  for (int64_t i = 0; i < std::ssize(clients); ++i) places[holders[clients[i]] - 1].push_back(i);
  const std::vector<int64_t>& own = places[collective_.rank()];
  if (collective_.rank() > 0 && own.empty()) return absl::OkStatus();
  const at::Tensor all = NewRows(std::ssize(clients), rows.width());
  rows.Read(clients, {all});
  if (collective_.rank() > 0) {
    const Parcel parcel{0, all.index_select(0, UploadAll(own, device_))};
    RETURN_IF_ERROR(collective_.Exchange({parcel}, {}));
    return collective_.Wait();
  }
  std::vector<Parcel> receives;
  for (int peer = 1; peer < collective_.size(); ++peer) {
    if (!places[peer].empty())
      receives.push_back({peer, NewRows(std::ssize(places[peer]), rows.width())});
  }
  RETURN_IF_ERROR(collective_.Exchange({}, receives));
  RETURN_IF_ERROR(collective_.Wait());
  for (const auto& [peer, parcel] : receives)
    all.index_copy_(0, UploadAll(places[peer], device_), parcel);
  visit(clients, device_.Download(all).Wait());
  return absl::OkStatus();
}

// For each set: each group as its size and then each client and row, and last a size of 0.
absl::Status ClientMemory::Archive(StateArchive& archive) {
  for (ClientRows& set : sets_) {
    if (archive.reading()) {
      RETURN_IF_ERROR(Restore(set, archive));
      continue;
    }
    const auto write = [&](absl::Span<const int64_t> clients, const at::Tensor& rows) {
      archive.Cut();
      int64_t size = std::ssize(clients);
      archive.Integer(size);
      for (int64_t i = 0; i < size; ++i) {
        int64_t client = clients[i];
        archive.Integer(client);
        archive.Elements(rows.data_ptr<float>() + i * set.form.width(), set.form.offsets());
      }
    };
    RETURN_IF_ERROR(Collect(set, write));
    write({}, {});
  }
  return archive.status();
}

absl::Status ClientMemory::Restore(ClientRows& kept, StateArchive& archive) {
  const int64_t width = kept.form.width();
  while (true) {
    int64_t size = 0;
    archive.Index(size, GroupSize(kept.form) + 1);
    if (size == 0) return kept.rows.Commit();
    const at::Tensor rows = at::zeros({size, width}, at::kFloat);
    std::vector<int64_t> own;
    for (int64_t i = 0; i < size; ++i) {
      int64_t client = 0;
      archive.Index(client, clients_);
      archive.Elements(rows.data_ptr<float>() + std::ssize(own) * width, kept.form.offsets());
      if (client % collective_.size() == collective_.rank()) own.push_back(client);
    }
    RETURN_IF_ERROR(archive.status());
    kept.rows.Write(own, {device_.Upload(rows.narrow(0, 0, std::ssize(own)))});
  }
}

}  // namespace fedflock
