#include "worker/session.h"

#include <unistd.h>

#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/notification.h"
#include "common/build_info.h"
#include "common/exit.h"
#include "common/mailbox.h"
#include "common/rpc/coordinator_client.h"
#include "common/sizes.h"
#include "worker/active_run.h"
#include "worker/collective/peer_network.h"

namespace fedflock {
namespace {

// Long enough for a coordinator that is started at the same time.
constexpr absl::Duration kConnectTimeout = absl::Minutes(1);
constexpr absl::Duration kReconnectTimeout = absl::Seconds(3);

// A GPU's call can hang for good once a rank has died, even NCCL's abort. A worker that has not
// left an ended run after this long exits, which is the only way to free the GPU.
constexpr absl::Duration kLeaveTimeout = absl::Minutes(2);

struct Order {
  pb::Command command;
  std::shared_ptr<RunControl> control;
  // Set for the order to leave the run.
  std::shared_ptr<absl::Notification> left;
};

class Session {
 public:
  Session(const CoordinatorClient& client, PeerNetwork& network, Device& device, ThreadPool& pool,
          WorkerMetrics& metrics)
      : client_(client),
        network_(network),
        device_(device),
        pool_(pool),
        metrics_(metrics),
        call_(NewCall(client.token(), absl::InfiniteDuration())),
        stream_(client.stub().Attach(call_.get())) {}

  absl::Status Serve(const std::string& certificate) {
    pb::Report hello;
    hello.mutable_hello()->set_certificate(certificate);
    hello.mutable_hello()->set_pid(getpid());
    hello.mutable_hello()->set_version(Version());
    hello.mutable_hello()->set_device(device_.torch().str());
    hello.mutable_hello()->set_device_name(device_.Name());
    hello.mutable_hello()->set_device_identity(device_.Identity());
    hello.mutable_hello()->set_threads(pool_.size());
    hello.mutable_hello()->set_peer_port(network_.port());
    hello.mutable_hello()->set_metrics_address(metrics_.server().address().ToString());
    metrics_.SetAttached(stream_->Write(hello));
    {
      const std::jthread reader([this] { ReadCommands(); });
      // An idle worker waits without limit; keepalive pings end a dead connection.
      for (auto order = orders_.Pop(absl::InfiniteDuration()); order.ok();
           order = orders_.Pop(absl::InfiniteDuration())) {
        Obey(*order);
      }
    }
    absl::Status status = FromGrpc(stream_->Finish());
    if (absl::IsInvalidArgument(status)) return status;
    return absl::UnavailableError(
        absl::StrCat("lost the coordinator at ", client_.address().ToString()));
  }

 private:
  // A peer that the coordinator sees on loopback is on the coordinator's host.
  std::vector<std::string> PeersOf(const pb::Command::Start& start) const {
    std::vector peers(start.peers().begin(), start.peers().end());
    for (std::string& peer : peers) {
      const absl::StatusOr<Address> address = Address::Parse(peer);
      if (address.ok() && address->IsLoopback() && !client_.address().IsLoopback())
        peer = Address{client_.address().host, address->port}.ToString();
    }
    return peers;
  }

  void ReadCommands() {
    std::shared_ptr<RunControl> control;
    for (pb::Command command; stream_->Read(&command);) {
      if (command.has_start()) {
        const pb::Command::Start& start = command.start();
        control = std::make_shared<RunControl>(
            network_.Join(command.attempt(), start.rank(), PeersOf(start),
                          std::vector(start.certificates().begin(), start.certificates().end())));
      }
      if (control == nullptr) continue;
      if (command.has_end()) {
        EndRun(std::exchange(control, nullptr));
      } else {
        orders_.Push({std::exchange(command, {}), control});
      }
    }
    metrics_.SetAttached(false);
    if (control != nullptr) EndRun(control);
    orders_.Close(absl::UnavailableError("the connection ended"));
  }

  // On the reading thread.
  void EndRun(const std::shared_ptr<RunControl>& control) {
    control->Cancel();
    const auto left = std::make_shared<absl::Notification>();
    orders_.Push({{}, control, left});
    if (on_gpu_ && !left->WaitForNotificationWithTimeout(kLeaveTimeout)) {
      ExitWith(absl::UnavailableError("the GPU did not return from a run that has ended"));
    }
  }

  void Obey(const Order& order) {
    if (order.left != nullptr) return Leave(*order.left);
    // After a failure, the commands that were sent ahead have no run.
    if (order.control->cancelled || (run_ == nullptr && !order.command.has_start())) return;
    pb::Report report;
    report.set_attempt(order.command.attempt());
    const absl::Status status = CatchExceptions([&] {
      RETURN_IF_ERROR(Execute(order, report));
      *report.mutable_activity() = device_.TakeActivity();
      metrics_.RecordActivity(report.activity());
      return absl::OkStatus();
    });
    if (!status.ok()) {
      report.mutable_failure()->set_code(static_cast<int>(status.code()));
      report.mutable_failure()->set_message(status.message());
    }
    stream_->Write(report);
    if (!status.ok()) run_.reset();
  }

  void Leave(absl::Notification& left) {
    run_.reset();
    // A device that fails here has a fault that no later run would survive.
    const absl::Status status = CatchExceptions([&] {
      device_.ReleaseCache();
      return absl::OkStatus();
    });
    if (!status.ok()) ExitWith(status);
    left.Notify();
    // It reads the whole cache, which a sweep of short runs should not wait for each time.
    if (absl::Now() - last_trim_ < absl::Minutes(1)) return;
    last_trim_ = absl::Now();
    if (const absl::StatusOr<int64_t> limit = CacheLimit(); limit.ok())
      client_.blobs().Trim(*limit);
  }

  absl::Status Execute(const Order& order, pb::Report& report) {
    const pb::Command& command = order.command;
    if (command.has_start()) {
      for (const std::string& hash : BlobsOf(command.start().submission()))
        RETURN_IF_ERROR(Download(hash, order.control->cancelled));
      ASSIGN_OR_RETURN(
          run_, ActiveRun::Start(command.start(), client_.blobs(), order.control, device_, pool_));
      if (!command.start().state_pieces().empty()) RETURN_IF_ERROR(Restore(command.start()));
      device_.timeline().DropPhases();
      device_.Enter(pb::Activity::IDLE);
      *report.mutable_ready() = run_->info();
    } else if (command.has_save()) {
      RETURN_IF_ERROR(Save(order));
      report.mutable_saved();
    } else if (command.export_model().model_only()) {
      RETURN_IF_ERROR(SendModel(order));
      report.mutable_saved();
    } else if (command.has_export_model()) {
      ASSIGN_OR_RETURN(*report.mutable_exported(),
                       run_->Export(client_.blobs(), /*model_only=*/false));
      for (const std::string& hash : BlobsOf(report.exported()))
        RETURN_IF_ERROR(client_.Upload(hash, order.control->cancelled));
    } else {
      RETURN_IF_ERROR(run_->RunRound(command, report));
    }
    report.set_clients_in_flight(run_->clients_in_flight());
    metrics_.RecordRound(report);
    return absl::OkStatus();
  }

  // A worker that cannot write its cache would fail every run that takes it, so it leaves.
  absl::Status Download(const std::string& hash, const std::atomic<bool>& cancelled) const {
    absl::Status status = client_.Download(hash, cancelled);
    if (absl::IsFailedPrecondition(status)) ExitWith(status);
    return status;
  }

  absl::Status Restore(const pb::Command::Start& start) {
    const auto read = [&](int index) -> absl::StatusOr<pb::StatePiece> {
      ASSIGN_OR_RETURN(const std::string bytes,
                       client_.ReadPiece(start.run(), start.state_pieces(index)));
      pb::StatePiece piece;
      if (piece.ParseFromString(bytes)) return piece;
      return absl::DataLossError("a piece of the checkpoint cannot be read");
    };
    StateArchive archive(read, start.state_pieces_size());
    return run_->Archive(archive);
  }

  absl::Status SendPiece(const Order& order, std::string bytes) {
    pb::Report report;
    report.set_attempt(order.command.attempt());
    report.set_state_piece(std::move(bytes));
    if (!order.control->cancelled && stream_->Write(report)) return absl::OkStatus();
    return absl::CancelledError("the run was cancelled");
  }

  // A run may have a new best model at each evaluation, so these stay out of the caches.
  absl::Status SendModel(const Order& order) {
    const fs::path folder =
        client_.blobs().root() /
        absl::StrCat(".model-", order.command.attempt(), "-", order.control->peers->rank());
    const absl::Cleanup remove = [&] {
      std::error_code ignored;
      fs::remove_all(folder, ignored);
    };
    ASSIGN_OR_RETURN(const BlobStore own, BlobStore::Open(folder));
    ASSIGN_OR_RETURN(const pb::Results results, run_->Export(own, /*model_only=*/true));
    if (results.weights().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const MappedFile file, own.Map(results.weights()));
    for (size_t first = 0; first < file.bytes().size(); first += kChunkBytes)
      RETURN_IF_ERROR(SendPiece(order, std::string(file.bytes().substr(first, kChunkBytes))));
    return absl::OkStatus();
  }

  absl::Status Save(const Order& order) {
    const auto send = [&](const pb::StatePiece& piece) {
      return SendPiece(order, piece.SerializeAsString());
    };
    StateArchive archive(order.control->peers->rank() == 0 ? StateArchive::Sink(send) : nullptr);
    return run_->Archive(archive);
  }

  const CoordinatorClient& client_;
  PeerNetwork& network_;
  Device& device_;
  const bool on_gpu_ = !device_.torch().is_cpu();
  ThreadPool& pool_;
  WorkerMetrics& metrics_;
  const std::unique_ptr<grpc::ClientContext> call_;
  const std::unique_ptr<grpc::ClientReaderWriter<pb::Report, pb::Command>> stream_;
  Mailbox<Order> orders_;
  absl::Time last_trim_ = absl::Now();
  std::unique_ptr<ActiveRun> run_;
};

absl::Status ServeConnection(const CoordinatorClient& client, bool secure, Device& device,
                             ThreadPool& pool, WorkerMetrics& metrics) {
  // Peers call the address from which the coordinator hears this worker. With TLS they may be on
  // other hosts, even if this worker is on the coordinator's.
  std::string host = client.address().host == "[::1]" ? "[::1]" : "127.0.0.1";
  TlsIdentity tls;
  if (secure) {
    host = "[::]";
    ASSIGN_OR_RETURN(tls, MakeTlsIdentity());
  }
  ASSIGN_OR_RETURN(const auto network, PeerNetwork::Start(host, client.token(), tls));
  return Session(client, *network, device, pool, metrics).Serve(tls.certificates);
}

}  // namespace

absl::Status ServeCoordinator(const std::function<absl::StatusOr<Credentials>()>& read_credentials,
                              Device& device, ThreadPool& pool, WorkerMetrics& metrics,
                              bool quiet) {
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(Credentials credentials, read_credentials());
  for (absl::Time first_deadline = absl::Now() + kConnectTimeout;;) {
    const auto client = CoordinatorClient::Connect(credentials, blobs, kReconnectTimeout);
    absl::Status status = client.status();
    if (client.ok()) {
      first_deadline = absl::InfiniteFuture();
      status = ServeConnection(*client, !credentials.certificate.empty(), device, pool, metrics);
      if (absl::IsUnavailable(status) && !quiet)
        std::cerr << absl::StrCat(status.message(), "; waiting for it\n");
    }
    if (!absl::IsUnavailable(status)) return status;
    if (absl::Now() > first_deadline) {
      return absl::UnavailableError(absl::StrCat("no coordinator answered at ", credentials.address,
                                                 " within ",
                                                 absl::FormatDuration(kConnectTimeout)));
    }
    credentials = read_credentials().value_or(credentials);
  }
}

}  // namespace fedflock
