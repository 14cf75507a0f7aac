#include "worker/collective/peer_network.h"

#include <vector>

#include "common/mailbox.h"
#include "common/protocol.h"
#include "common/rpc/transport.h"
#include "proto/services.grpc.pb.h"

namespace fedflock {
namespace {

absl::Status Lost(int peer, std::string_view detail) {
  return absl::UnavailableError(
      absl::StrCat("lost its connection with worker ", peer, ": ", detail));
}

class Group final : public PeerGroup {
 public:
  Group(int64_t attempt, int rank, absl::Span<const std::string> addresses,
        absl::Span<const std::string> certificates, std::string_view token)
      : attempt_(attempt), rank_(rank), links_(addresses.size()) {
    for (size_t peer = 0; peer < links_.size(); ++peer) {
      links_[peer].address = addresses[peer];
      if (peer < certificates.size()) links_[peer].certificate = certificates[peer];
      links_[peer].call = NewCall(token, absl::InfiniteDuration());
    }
  }
  ~Group() override {
    Abort();
    for (Link& link : links_) {
      if (link.stream != nullptr) link.stream->Finish();
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(links_.size()); }

  absl::Status Send(int peer, std::string_view bytes) override {
    if (bytes.empty()) return absl::OkStatus();
    Link& link = links_[peer];
    if (link.stub == nullptr) {
      ASSIGN_OR_RETURN(const Address address, Address::Parse(link.address));
      ASSIGN_OR_RETURN(const auto channel, OpenChannel(address, link.certificate));
      link.stub = pb::Peer::NewStub(channel);
      link.stream = link.stub->Send(link.call.get(), &link.ack);
    }
    if (link.stream == nullptr) return Lost(peer, link.address);
    chunk_.set_attempt(attempt_);
    chunk_.set_sender(rank_);
    for (size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
      chunk_.set_data(bytes.substr(offset, kChunkBytes));
      if (link.stream->Write(chunk_)) continue;
      return Lost(peer, std::exchange(link.stream, nullptr)->Finish().error_message());
    }
    return absl::OkStatus();
  }

  absl::Status Receive(int peer, size_t size,
                       absl::FunctionRef<void(size_t, std::string_view)> use) override {
    for (size_t offset = 0; offset < size; offset += kChunkBytes) {
      ASSIGN_OR_RETURN(const std::string piece, links_[peer].inbox.Pop(kRoundTimeout));
      if (piece.size() != std::min(kChunkBytes, size - offset)) {
        return absl::InternalError(
            absl::StrCat("worker ", peer, " sent a message of another size"));
      }
      use(offset, piece);
    }
    return absl::OkStatus();
  }

  void Abort() override {
    for (Link& link : links_) {
      link.inbox.Close(absl::CancelledError("the run was cancelled"));
      link.call->TryCancel();
    }
  }

  // Null for a chunk that is not meant for this group.
  Mailbox<std::string>* InboxFor(const pb::PeerChunk& chunk) {
    const bool ours = chunk.attempt() == attempt_ && chunk.sender() >= 0 && chunk.sender() < size();
    return ours ? &links_[chunk.sender()].inbox : nullptr;
  }

 private:
  struct Link {
    std::string address;
    std::string certificate;
    std::unique_ptr<grpc::ClientContext> call;
    std::unique_ptr<pb::Peer::Stub> stub;
    pb::PeerAck ack;
    std::unique_ptr<grpc::ClientWriter<pb::PeerChunk>> stream;
    Mailbox<std::string> inbox;
  };

  const int64_t attempt_;
  const int rank_;
  std::vector<Link> links_;
  pb::PeerChunk chunk_;
};

class Network final : public PeerNetwork, public pb::Peer::Service {
 public:
  explicit Network(std::string token) : token_(std::move(token)) {}
  ~Network() override {
    if (rpc_.server != nullptr) rpc_.server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const std::string& host, const TlsIdentity& tls) {
    ASSIGN_OR_RETURN(rpc_, StartRpcServer({host, 0}, *this, tls));
    return absl::OkStatus();
  }

  int port() const override { return rpc_.address.port; }

  std::shared_ptr<PeerGroup> Join(int64_t attempt, int rank,
                                  absl::Span<const std::string> addresses,
                                  absl::Span<const std::string> certificates) override {
    auto group = std::make_shared<Group>(attempt, rank, addresses, certificates, token_);
    const absl::MutexLock lock(mutex_);
    group_ = group;
    return group;
  }

  grpc::Status Send(grpc::ServerContext* context, grpc::ServerReader<pb::PeerChunk>* stream,
                    pb::PeerAck* /*ack*/) override {
    if (const absl::Status access = Authorize(*context, token_); !access.ok())
      return ToGrpc(access);
    pb::PeerChunk chunk;
    if (!stream->Read(&chunk)) return grpc::Status::OK;
    const std::shared_ptr<Group> group = CurrentGroup();
    Mailbox<std::string>* inbox = group == nullptr ? nullptr : group->InboxFor(chunk);
    if (inbox == nullptr) return {grpc::CANCELLED, "the run has ended"};
    const int sender = chunk.sender();
    do {
      inbox->Push(std::move(*chunk.mutable_data()));
    } while (stream->Read(&chunk));
    inbox->Close(Lost(sender, "its stream ended"));
    return grpc::Status::OK;
  }

 private:
  std::shared_ptr<Group> CurrentGroup() {
    const absl::MutexLock lock(mutex_);
    return group_.lock();
  }

  const std::string token_;
  absl::Mutex mutex_;
  std::weak_ptr<Group> group_ ABSL_GUARDED_BY(mutex_);
  RpcServer rpc_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PeerNetwork>> PeerNetwork::Start(const std::string& host,
                                                                std::string token,
                                                                const TlsIdentity& tls) {
  auto network = std::make_unique<Network>(std::move(token));
  RETURN_IF_ERROR(network->Listen(host, tls));
  return network;
}

}  // namespace fedflock
