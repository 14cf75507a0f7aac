#pragma once

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "common/data/blob_store.h"
#include "common/rpc/address.h"
#include "common/rpc/credentials.h"
#include "common/status.h"

namespace fedflock {

struct ServerOptions {
  std::string listen{kAnyLoopbackPort};
  std::string metrics{kAnyLoopbackPort};
  std::string token = NewToken();
};

// A coordinator that serves gRPC and metrics on threads of its own. Destroying it cancels all
// calls.
class CoordinatorServer {
 public:
  static absl::StatusOr<std::unique_ptr<CoordinatorServer>> Start(const ServerOptions& options,
                                                                  BlobStore blobs);
  virtual ~CoordinatorServer() = default;

  virtual const Address& address() const = 0;
  virtual Credentials credentials() const = 0;
  virtual const std::string& metrics_url() const = 0;
  virtual bool WaitForWorkers(size_t count, absl::Duration timeout) = 0;
};

}  // namespace fedflock
