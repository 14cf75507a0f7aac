#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/rpc/address.h"
#include "common/rpc/certificates.h"
#include "common/status.h"

// The one place that configures gRPC and converts its statuses.
namespace fedflock {

// Large data travels in pieces of this size, well under gRPC's limit on a message.
inline constexpr size_t kChunkBytes = size_t{256} << 10;

inline constexpr absl::Duration kTransferTimeout = absl::Hours(6);

struct RpcServer {
  std::unique_ptr<grpc::Server> server;
  // With the port that was chosen, where 0 was asked for.
  Address address;
};

// `service` must outlive the server.
absl::StatusOr<RpcServer> StartRpcServer(const Address& address, grpc::Service& service,
                                         const TlsIdentity& tls);

// With TLS to a server that has `certificates`. With none it must be on loopback, so that no secret
// crosses a network in the clear.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const Address& address,
                                                           const std::string& certificates);

// A context that carries `token`. With an infinite `timeout`, the call lasts for as long as the
// other side answers keepalive pings.
std::unique_ptr<grpc::ClientContext> NewCall(std::string_view token, absl::Duration timeout);

// Every handler calls this first.
absl::Status Authorize(const grpc::ServerContext& context, std::string_view token);

grpc::Status ToGrpc(const absl::Status& status);
// Rejected credentials become bad input.
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace fedflock
