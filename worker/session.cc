#include "worker/session.h"

#include <thread>

#include "absl/synchronization/notification.h"
#include "common/build_info.h"
#include "common/exit.h"
#include "common/mailbox.h"
#include "common/rpc/coordinator_client.h"
#include "worker/active_run.h"
#include "worker/collective/peer_network.h"

namespace fedflock {
namespace {

// Long enough for a coordinator that is started at the same time.
constexpr absl::Duration kConnectTimeout = absl::Minutes(1);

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

  absl::Status Serve() {
    pb::Report hello;
    hello.mutable_hello()->set_version(Version());
    hello.mutable_hello()->set_device(device_.torch().str());
    hello.mutable_hello()->set_device_name(device_.Name());
    hello.mutable_hello()->set_device_identity(device_.Identity());
    hello.mutable_hello()->set_threads(pool_.size());
    hello.mutable_hello()->set_peer_port(network_.port());
    stream_->Write(hello);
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
  void ReadCommands() {
    std::shared_ptr<RunControl> control;
    for (pb::Command command; stream_->Read(&command);) {
      if (command.has_start()) {
        const auto& peers = command.start().peers();
        control = std::make_shared<RunControl>(network_.Join(
            command.run(), command.start().rank(), std::vector(peers.begin(), peers.end())));
      }
      if (control == nullptr) continue;
      if (command.has_end()) {
        EndRun(std::exchange(control, nullptr));
      } else {
        orders_.Push({std::exchange(command, {}), control});
      }
    }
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
    report.set_run(order.command.run());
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
  }

  absl::Status Execute(const Order& order, pb::Report& report) {
    const pb::Command& command = order.command;
    if (command.has_start()) {
      for (const std::string& hash : BlobsOf(command.start().submission()))
        RETURN_IF_ERROR(client_.Download(hash));
      ASSIGN_OR_RETURN(
          run_, ActiveRun::Start(command.start(), client_.blobs(), order.control, device_, pool_));
      device_.timeline().DropPhases();
      device_.Enter(pb::Activity::IDLE);
      *report.mutable_ready() = run_->info();
    } else if (command.has_export_model()) {
      ASSIGN_OR_RETURN(*report.mutable_exported(), run_->Export(client_.blobs()));
      for (const std::string& hash : BlobsOf(report.exported()))
        RETURN_IF_ERROR(client_.Upload(hash));
    } else {
      RETURN_IF_ERROR(run_->RunRound(command, report));
    }
    report.set_clients_in_flight(run_->clients_in_flight());
    metrics_.RecordRound(report);
    return absl::OkStatus();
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
  std::unique_ptr<ActiveRun> run_;
};

}  // namespace

absl::Status ServeCoordinator(const Credentials& credentials, Device& device, ThreadPool& pool,
                              WorkerMetrics& metrics) {
  ASSIGN_OR_RETURN(BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(const auto client,
                   CoordinatorClient::Connect(credentials, std::move(blobs), kConnectTimeout));
  // Peers call the address from which the coordinator hears this worker.
  const std::string host = !client.address().IsLoopback()     ? "[::]"
                           : client.address().host == "[::1]" ? "[::1]"
                                                              : "127.0.0.1";
  ASSIGN_OR_RETURN(const auto network, PeerNetwork::Start(host, credentials.token));
  return Session(client, *network, device, pool, metrics).Serve();
}

}  // namespace fedflock
