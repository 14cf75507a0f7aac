#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "common/rpc/certificates.h"
#include "common/status.h"

namespace fedflock {

// Ordered byte streams between the workers of one run. One thread uses it; any may `Abort` it.
// After an error the streams are out of step, and the group must be dropped.
class PeerGroup {
 public:
  virtual ~PeerGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Does not wait for `peer` to receive.
  virtual absl::Status Send(int peer, std::string_view bytes) = 0;
  // Waits for the `size` bytes of the peer's next `Send`, and hands them over in pieces that are
  // multiples of 8 bytes, but for the last.
  virtual absl::Status Receive(
      int peer, size_t size,
      absl::FunctionRef<void(size_t offset, std::string_view piece)> use) = 0;

  // Makes all calls fail, now and later.
  virtual void Abort() = 0;
};

// A worker's gRPC endpoint for the other workers.
class PeerNetwork {
 public:
  // Listens on a free port of `host`, for callers who hold `token`.
  static absl::StatusOr<std::unique_ptr<PeerNetwork>> Start(const std::string& host,
                                                            std::string token,
                                                            const TlsIdentity& tls = {});
  virtual ~PeerNetwork() = default;

  virtual int port() const = 0;

  // Replaces the last group. Every rank must have joined before any sends. Where the ranks use TLS,
  // there is one of `certificates` for each.
  virtual std::shared_ptr<PeerGroup> Join(int64_t attempt, int rank,
                                          absl::Span<const std::string> addresses,
                                          absl::Span<const std::string> certificates = {}) = 0;
};

}  // namespace fedflock
