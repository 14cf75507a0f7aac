#include "coordinator/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "common/build_info.h"
#include "common/exit.h"
#include "common/rpc/coordinator_client.h"
#include "common/rpc/metrics_server.h"
#include "common/rpc/transport.h"
#include "coordinator/discovery.h"
#include "coordinator/run_group.h"
#include "coordinator/runs/run_folder.h"
#include "proto/services.grpc.pb.h"

namespace fedflock {
namespace {

using WorkerStream = grpc::ServerReaderWriter<pb::Command, pb::Report>;

// A watcher gets the events of this long at once, which spares quick rounds a message each.
constexpr absl::Duration kWatchInterval = absl::Milliseconds(20);
constexpr int kMaxEventsAtOnce = 1000;

// The host of gRPC's "ipv4:127.0.0.1:5000" or "ipv6:%5B::1%5D:5000".
std::string HostOf(std::string_view peer) {
  peer = peer.substr(0, peer.rfind(':'));
  return absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}});
}

absl::Status CallerLeft() { return absl::CancelledError("the call was cancelled"); }

absl::Status SendEvents(RunHandle& run, const grpc::ServerContext& context,
                        grpc::ServerWriter<pb::RunEvents>& stream) {
  const std::shared_ptr<RunHandle::Feed> feed = run.Watch();
  while (!context.IsCancelled()) {
    pb::RunEvents batch;
    bool ended = false;
    for (auto event = feed->Pop(kStopPoll); event.ok(); event = feed->Pop(absl::ZeroDuration())) {
      ended = event->has_ended();
      *batch.add_events() = *std::move(event);
      if (ended || batch.events_size() == kMaxEventsAtOnce) break;
    }
    if (batch.events().empty()) continue;
    if (!stream.Write(batch)) break;
    if (ended) return absl::OkStatus();
    if (batch.events_size() < kMaxEventsAtOnce) run.WaitForEnd(kWatchInterval);
  }
  return CallerLeft();
}

absl::Status SendFiles(const fs::path& folder, std::string_view only,
                       grpc::ServerWriter<pb::FileChunk>& stream) {
  if (folder.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto files, MapRunFiles(folder, only));
  for (const auto& [name, file] : files) {
    std::string_view rest = file.bytes();
    // The last row may be half written.
    if (name == kMetricsFile) rest = rest.substr(0, rest.rfind('\n') + 1);
    pb::FileChunk chunk;
    chunk.set_name(name);
    while (!chunk.last()) {
      chunk.set_data(rest.substr(0, kChunkBytes));
      rest.remove_prefix(chunk.data().size());
      chunk.set_last(rest.empty());
      if (!stream.Write(chunk)) return CallerLeft();
    }
  }
  return absl::OkStatus();
}

void AddWithImports(const google::protobuf::FileDescriptor& file,
                    google::protobuf::FileDescriptorSet& files) {
  if (std::ranges::count(files.file(), file.name(), &google::protobuf::FileDescriptorProto::name) >
      0)
    return;
  for (int i = 0; i < file.dependency_count(); ++i) AddWithImports(*file.dependency(i), files);
  file.CopyTo(files.add_file());
}

using DriveStream = grpc::ServerReaderWriter<pb::DriveReply, pb::DriveRequest>;

// `request` is the first.
absl::Status RelayRequests(RunHandle& run, pb::DriveRequest request,
                           const grpc::ServerContext& context, DriveStream& stream) {
  Desk* desk = run.desk();
  if (desk == nullptr || !desk->Claim())
    return BadInput("expected a driven run that has no caller yet, found run ", run.id());
  const absl::Cleanup leave = [&] {
    if (context.IsCancelled()) run.Cancel();
    desk->Leave();
  };
  do {
    desk->Ask(std::exchange(request, {}));
    absl::StatusOr<pb::DriveReply> reply = desk->Reply(kStopPoll);
    while (absl::IsDeadlineExceeded(reply.status()) && !HasEnded(run.status())) {
      if (context.IsCancelled()) return CallerLeft();
      reply = desk->Reply(kStopPoll);
    }
    // The run's own failure must not pass for a lost connection.
    if (!reply.ok())
      return absl::IsInvalidArgument(reply.status())
                 ? reply.status()
                 : absl::AbortedError(OutcomeOf(run.status()).message());
    stream.Write(*reply);
  } while (stream.Read(&request));
  return absl::OkStatus();
}

class Server final : public CoordinatorServer, public pb::Coordinator::Service {
 public:
  Server(const ServerOptions& options, BlobStore blobs)
      : token_(options.token), certificates_(options.tls.certificates), blobs_(std::move(blobs)) {}
  ~Server() override {
    if (queue_ != nullptr) queue_->Suspend();
    if (rpc_.server != nullptr) rpc_.server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const ServerOptions& options) {
    const MetricsPages pages{
        [this] { return metrics_.Collect(); }, [this] { return ready_.load(); },
        [this](const Address& reached) { return ScrapeTargets(pool_.List(), reached); }};
    ASSIGN_OR_RETURN(http_, Prefixed("--metrics", MetricsServer::Start(options.metrics, pages)));
    ASSIGN_OR_RETURN(queue_, RunQueue::Open(options.state, {blobs_, pool_, metrics_}));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    ASSIGN_OR_RETURN(rpc_,
                     Prefixed("--listen", StartRpcServer(options.listen, *this, options.tls)));
    if (options.publish) RETURN_IF_ERROR(options.publish(credentials()));
    ready_ = true;
    return absl::OkStatus();
  }

  const Address& address() const override { return rpc_.address; }
  Credentials credentials() const override {
    return {token_, rpc_.address.ToString(), certificates_};
  }
  std::string metrics_url() const override { return http_->url(); }
  WorkerPool& pool() override { return pool_; }
  RunQueue& queue() override { return *queue_; }

  grpc::Status Submit(grpc::ServerContext* context, const pb::Submission* submission,
                      pb::RunStatus* status) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(*status, queue_->Add(*submission));
      return absl::OkStatus();
    });
  }

  grpc::Status Status(grpc::ServerContext* context, const pb::RunRef* ref,
                      pb::ServiceStatus* status) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const std::vector<pb::RunStatus> runs, queue_->Statuses(ref->run()));
      status->mutable_runs()->Assign(runs.begin(), runs.end());
      status->set_version(Version());
      for (pb::WorkerInfo& worker : pool_.List()) *status->add_workers() = std::move(worker);
      return absl::OkStatus();
    });
  }

  grpc::Status Watch(grpc::ServerContext* context, const pb::RunRef* ref,
                     grpc::ServerWriter<pb::RunEvents>* stream) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto run, queue_->Find(ref->run()));
      return SendEvents(*run, *context, *stream);
    });
  }

  grpc::Status Cancel(grpc::ServerContext* context, const pb::RunRef* ref,
                      pb::RunStatus* status) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto run, queue_->Find(ref->run()));
      RETURN_IF_ERROR(queue_->Cancel(ref->run()));
      while (!run->WaitForEnd(kStopPoll)) {
        if (context->IsCancelled()) return CallerLeft();
      }
      *status = run->status();
      return absl::OkStatus();
    });
  }

  grpc::Status Fetch(grpc::ServerContext* context, const pb::FetchRequest* request,
                     grpc::ServerWriter<pb::FileChunk>* stream) override {
    return Serve(*context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto run, queue_->Find(request->run()));
      return SendFiles(run->place().folder, request->only(), *stream);
    });
  }

  grpc::Status Schema(grpc::ServerContext* context, const pb::RunRef* /*ref*/,
                      google::protobuf::FileDescriptorSet* files) override {
    return Serve(*context, [&] {
      AddWithImports(*pb::RunRef::descriptor()->file(), *files);
      return absl::OkStatus();
    });
  }

  grpc::Status Drive(grpc::ServerContext* context, DriveStream* stream) override {
    return Serve(*context, [&]() -> absl::Status {
      pb::DriveRequest first;
      if (!stream->Read(&first)) return CallerLeft();
      ASSIGN_OR_RETURN(const auto run, queue_->Find(first.run()));
      return RelayRequests(*run, std::move(first), *context, *stream);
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
      ASSIGN_OR_RETURN(const MappedFile file, MapBlob(*ref));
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
      if (context->IsCancelled()) return CallerLeft();
      ASSIGN_OR_RETURN(*ref->mutable_hash(), writer.Commit());
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(grpc::ServerContext& context, absl::FunctionRef<absl::Status()> handler) {
    const absl::Status access = Authorize(context, token_);
    return ToGrpc(access.ok() ? CatchExceptions(handler) : access);
  }

  absl::StatusOr<MappedFile> MapBlob(const pb::BlobRef& ref) {
    if (ref.run() == 0) return blobs_.Map(ref.hash());
    ASSIGN_OR_RETURN(const auto run, queue_->Find(ref.run()));
    if (run->place().folder.empty()) return absl::NotFoundError("the run has no checkpoint");
    ASSIGN_OR_RETURN(const BlobStore pieces,
                     BlobStore::Open(run->place().folder / kCheckpointFolder));
    return pieces.Map(ref.hash());
  }

  absl::Status ServeWorker(const std::string& host, WorkerStream& stream) {
    pb::Report report;
    if (!stream.Read(&report) || report.hello().version() != Version()) {
      return BadInput("expected a worker of version ", Version(),
                      ", as the coordinator is, found `", report.hello().version(), "`");
    }
    report.mutable_hello()->set_host(host);
    const auto worker = std::make_shared<WorkerLink>(
        report.hello(), Address{host, report.hello().peer_port()}.ToString(),
        [&](const pb::Command& command) { stream.Write(command); });
    pool_.Add(worker);
    while (stream.Read(&report)) worker->Deliver(std::exchange(report, {}));
    pool_.Remove(worker);
    return absl::OkStatus();
  }

  const std::string token_;
  const std::string certificates_;
  const BlobStore blobs_;
  CoordinatorMetrics metrics_;
  WorkerPool pool_{metrics_};
  std::unique_ptr<RunQueue> queue_;
  std::atomic<bool> ready_ = false;
  std::unique_ptr<MetricsServer> http_;
  RpcServer rpc_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const ServerOptions& options, BlobStore blobs) {
  auto server = std::make_unique<Server>(options, std::move(blobs));
  RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace fedflock
