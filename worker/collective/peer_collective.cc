#include <algorithm>
#include <cstring>

#include "common/data/safetensors.h"
#include "worker/collective/collective.h"

namespace fedflock {
namespace {

// A message of fewer values than this costs more than its bytes.
constexpr int64_t kSmallMessage = 8192;
// Up to this many ranks, a second step costs more than the messages that it saves.
constexpr int kFewRanks = 4;

class PeerCollective final : public Collective {
 public:
  PeerCollective(std::shared_ptr<PeerGroup> group, Device& device)
      : group_(std::move(group)), device_(device) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  // Ranks own slices: each sums the others' copies of its own and sends the total back. That moves
  // as many bytes as a ring does, in two steps. A small sum has few owners, so that its messages do
  // not grow with the square of the ranks. Where one step costs no more, as between two ranks,
  // every rank sends everything and sums for itself.
  absl::Status AllReduce(const at::Tensor& values) override {
    if (size() == 1) return absl::OkStatus();
    const at::Tensor host = device_.Download(values).Wait();
    const absl::Span<int64_t> all(host.data_ptr<int64_t>(), host.numel());
    const bool one_step = size() == 2 || (size() <= kFewRanks && host.numel() <= kSmallMessage);
    const int64_t owners = std::clamp<int64_t>(host.numel() / kSmallMessage, 1, size());
    const auto slice_of = [&](int owner) {
      const auto begin = [&](int64_t of) { return all.size() * std::min(of, owners) / owners; };
      return one_step ? all : all.subspan(begin(owner), begin(owner + 1) - begin(owner));
    };
    const absl::Span<int64_t> own = slice_of(rank());
    RETURN_IF_ERROR(ForEachPeer(
        [&](int peer) { return group_->Send(peer, BytesOf<int64_t>(slice_of(peer))); }));
    RETURN_IF_ERROR(ForEachPeer([&](int peer) { return ReceiveAndAdd(peer, own); }));
    if (!one_step) {
      RETURN_IF_ERROR(
          ForEachPeer([&](int peer) { return group_->Send(peer, BytesOf<int64_t>(own)); }));
      RETURN_IF_ERROR(ForEachPeer([&](int peer) {
        std::ranges::fill(slice_of(peer), 0);
        return ReceiveAndAdd(peer, slice_of(peer));
      }));
    }
    values.copy_(device_.Upload(host));
    return absl::OkStatus();
  }

  absl::Status Exchange(absl::Span<const Parcel> sends,
                        absl::Span<const Parcel> receives) override {
    for (const auto& [peer, tensor] : sends) {
      const at::Tensor host = device_.Download(tensor).Wait();
      RETURN_IF_ERROR(
          group_->Send(peer, {static_cast<const char*>(host.const_data_ptr()), host.nbytes()}));
    }
    for (const auto& [peer, tensor] : receives) {
      const at::Tensor host = tensor.is_cpu() ? tensor : tensor.new_empty(tensor.sizes(), at::kCPU);
      RETURN_IF_ERROR(
          group_->Receive(peer, host.nbytes(), [&](size_t offset, std::string_view piece) {
            std::ranges::copy(piece, static_cast<char*>(host.data_ptr()) + offset);
          }));
      tensor.copy_(device_.Upload(host));
    }
    return absl::OkStatus();
  }

  absl::Status Wait() override { return absl::OkStatus(); }

 private:
  // Each rank starts with its own neighbour, so that they do not all call on the same one.
  absl::Status ForEachPeer(absl::FunctionRef<absl::Status(int)> visit) const {
    for (int step = 1; step < size(); ++step) RETURN_IF_ERROR(visit((rank() + step) % size()));
    return absl::OkStatus();
  }

  absl::Status ReceiveAndAdd(int peer, absl::Span<int64_t> sums) {
    return group_->Receive(peer, sums.size() * sizeof(int64_t),
                           [&](size_t offset, std::string_view piece) {
                             int64_t* sum = sums.data() + offset / sizeof(int64_t);
#pragma omp simd
                             for (size_t i = 0; i < piece.size() / sizeof(int64_t); ++i) {
                               int64_t value = 0;
                               std::memcpy(&value, piece.data() + i * sizeof value, sizeof value);
                               sum[i] += value;
                             }
                           });
  }

  std::shared_ptr<PeerGroup> group_;
  Device& device_;
};

}  // namespace

std::unique_ptr<Collective> MakePeerCollective(std::shared_ptr<PeerGroup> group, Device& device) {
  return std::make_unique<PeerCollective>(std::move(group), device);
}

}  // namespace fedflock
