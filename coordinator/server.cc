#include "coordinator/server.h"

#include "absl/strings/str_replace.h"
#include "common/build_info.h"
#include "common/exit.h"
#include "common/rpc/coordinator_client.h"
#include "common/rpc/metrics_server.h"
#include "common/rpc/transport.h"
#include "coordinator/run_queue.h"
#include "proto/services.grpc.pb.h"

namespace fedflock {
namespace {

using WorkerStream = grpc::ServerReaderWriter<pb::Command, pb::Report>;

// The host of gRPC's "ipv4:127.0.0.1:5000" or "ipv6:%5B::1%5D:5000".
std::string HostOf(std::string_view peer) {
  peer = peer.substr(0, peer.rfind(':'));
  return absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}});
}

class Server final : public CoordinatorServer, public pb::Coordinator::Service {
 public:
  Server(std::string token, BlobStore blobs) : token_(std::move(token)), blobs_(std::move(blobs)) {}
  ~Server() override {
    if (rpc_.server != nullptr) rpc_.server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const ServerOptions& options) {
    ASSIGN_OR_RETURN(const Address address, Prefixed("--listen", Address::Parse(options.listen)));
    ASSIGN_OR_RETURN(metrics_url_,
                     Prefixed("--metrics", ServeMetrics(options.metrics, metrics_.registry())));
    ASSIGN_OR_RETURN(rpc_, Prefixed("--listen", StartRpcServer(address, *this)));
    return absl::OkStatus();
  }

  const Address& address() const override { return rpc_.address; }
  Credentials credentials() const override { return {token_, rpc_.address.ToString()}; }
  const std::string& metrics_url() const override { return metrics_url_; }
  bool WaitForWorkers(size_t count, absl::Duration timeout) override {
    return !pool_.WaitForGroup(count, timeout).empty();
  }

  grpc::Status Run(grpc::ServerContext* context, const pb::Submission* submission,
                   grpc::ServerWriter<pb::RunEvent>* events) override {
    return Serve(*context, [&] {
      return queue_.Run(*submission,
                        {.emit = [&](const pb::RunEvent& event) { events->Write(event); },
                         .cancelled = [&] { return context->IsCancelled(); }});
    });
  }

  grpc::Status Attach(grpc::ServerContext* context, WorkerStream* stream) override {
    return Serve(*context, [&] { return ServeWorker(HostOf(context->peer()), *stream); });
  }

  grpc::Status HasBlob(grpc::ServerContext* context, const pb::BlobRef* ref,
                       pb::BlobPresence* presence) override {
    return Serve(*context, [&] {
      presence->set_present(blobs_.Contains(ref->hash()));
      return absl::OkStatus();
    });
  }

  grpc::Status GetBlob(grpc::ServerContext* context, const pb::BlobRef* ref,
                       grpc::ServerWriter<pb::BlobChunk>* stream) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const MappedFile file, blobs_.Map(ref->hash()));
      WriteBlobChunks(file.bytes(),
                      [&](const pb::BlobChunk& chunk) { return stream->Write(chunk); });
      return absl::OkStatus();
    });
  }

  grpc::Status PutBlob(grpc::ServerContext* context, grpc::ServerReader<pb::BlobChunk>* stream,
                       pb::BlobRef* ref) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(
          BlobStore::Writer writer,
          ReadBlobChunks([&](pb::BlobChunk* chunk) { return stream->Read(chunk); }, blobs_));
      if (context->IsCancelled()) return absl::CancelledError("the upload was cancelled");
      ASSIGN_OR_RETURN(*ref->mutable_hash(), writer.Commit());
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(grpc::ServerContext& context, absl::FunctionRef<absl::Status()> handler) {
    context.AddTrailingMetadata(kAnsweredKey, "1");
    const absl::Status access = Authorize(context, token_);
    return ToGrpc(access.ok() ? CatchExceptions(handler) : access);
  }

  absl::Status ServeWorker(const std::string& host, WorkerStream& stream) {
    pb::Report report;
    if (!stream.Read(&report) || report.hello().version() != Version()) {
      return BadInput("expected a worker of version ", Version(),
                      ", as the coordinator is, found `", report.hello().version(), "`");
    }
    const auto worker = std::make_shared<WorkerLink>(
        report.hello(), Address{host, report.hello().peer_port()}.ToString(),
        [&](const pb::Command& command) { stream.Write(command); });
    pool_.Add(worker);
    while (stream.Read(&report)) pool_.inbox().Push({worker, std::exchange(report, {})});
    pool_.Remove(worker);
    return absl::OkStatus();
  }

  const std::string token_;
  const BlobStore blobs_;
  CoordinatorMetrics metrics_;
  WorkerPool pool_{metrics_};
  RunQueue queue_{blobs_, pool_, metrics_};
  std::string metrics_url_;
  RpcServer rpc_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const ServerOptions& options, BlobStore blobs) {
  auto server = std::make_unique<Server>(options.token, std::move(blobs));
  RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace fedflock
