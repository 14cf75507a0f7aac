#include "common/rpc/transport.h"

#include <openssl/crypto.h>

#include <array>
#include <utility>

#include "absl/log/globals.h"

namespace fedflock {
namespace {

constexpr std::string_view kTokenKey = "authorization";

// A round's command lists its clients, at up to 4 bytes each, and its report takes 8 for each.
constexpr int kMaxMessageBytes = 256 << 20;

// The heartbeat: a process that does not answer pings is given up after at most 10 s. gRPC's own
// threads answer them, so one that is only busy is not.
constexpr std::array<std::pair<const char*, int>, 5> kKeepalive{{
    {GRPC_ARG_KEEPALIVE_TIME_MS, 2'000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 8'000},
    {"grpc.http2.ping_timeout_ms", 8'000},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
}};

std::string Bearer(std::string_view token) { return absl::StrCat("Bearer ", token); }

// gRPC logs the failures that it also returns, and each should be reported once.
void SilenceGrpc() { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }

}  // namespace

absl::StatusOr<RpcServer> StartRpcServer(const Address& address, grpc::Service& service,
                                         const TlsIdentity& tls) {
  SilenceGrpc();
  RpcServer result{.address = address};
  grpc::ServerBuilder builder;
  grpc::SslServerCredentialsOptions secure;
  secure.pem_key_cert_pairs.push_back({tls.key, tls.certificates});
  builder.AddListeningPort(
      address.ToString(),
      tls.key.empty() ? grpc::InsecureServerCredentials() : grpc::SslServerCredentials(secure),
      &result.address.port);
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  for (const auto& [name, value] : kKeepalive) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1'000);
  // Pings pile up while this process is frozen, which is no fault of their sender.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Otherwise two coordinators would share a port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  result.server = builder.BuildAndStart();
  if (result.server == nullptr) return CannotListen(address, "gRPC");
  return result;
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const Address& address,
                                                           const std::string& certificates) {
  if (certificates.empty() && !address.IsLoopback()) {
    return BadInput(
        "expected a loopback address, since the credentials have no certificate for TLS, found ",
        address.ToString(),
        ". Start the coordinator with `--listen` on that address, and copy its credentials again");
  }
  SilenceGrpc();
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kKeepalive) arguments.SetInt(name, value);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // $http_proxy would apply to loopback too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A retry would need a copy of everything sent on a stream.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  // Otherwise a new channel would take over an older one's dying connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (const std::string name = ServerNameOf(certificates); !name.empty())
    arguments.SetSslTargetNameOverride(name);
  return grpc::CreateCustomChannel("dns:///" + address.ToString(),
                                   certificates.empty()
                                       ? grpc::InsecureChannelCredentials()
                                       : grpc::SslCredentials({.pem_root_certs = certificates}),
                                   arguments);
}

std::unique_ptr<grpc::ClientContext> NewCall(std::string_view token, absl::Duration timeout) {
  auto context = std::make_unique<grpc::ClientContext>();
  context->AddMetadata(std::string(kTokenKey), Bearer(token));
  context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  return context;
}

absl::Status Authorize(const grpc::ServerContext& context, std::string_view token) {
  const std::string expected = Bearer(token);
  const auto& metadata = context.client_metadata();
  const auto given = metadata.find({kTokenKey.data(), kTokenKey.size()});
  if (given != metadata.end() && given->second.size() == expected.size() &&
      CRYPTO_memcmp(given->second.data(), expected.data(), expected.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the credentials were rejected: expected the `credentials` file of this coordinator's state "
      "folder");
}

grpc::Status ToGrpc(const absl::Status& status) {
  // A status travels as metadata, of which gRPC refuses more than 8 KiB.
  constexpr size_t kMaxStatusBytes = 2'000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxStatusBytes))};
}

absl::Status FromGrpc(const grpc::Status& status) {
  if (status.error_code() == grpc::UNAUTHENTICATED) return BadInput(status.error_message());
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace fedflock
