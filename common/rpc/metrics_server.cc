#include "common/rpc/metrics_server.h"

#include <prometheus/exposer.h>

#include <exception>

#include "absl/debugging/leak_check.h"
#include "common/rpc/address.h"

namespace fedflock {

absl::StatusOr<std::string> ServeMetrics(std::string_view address,
                                         const std::shared_ptr<prometheus::Registry>& registry) {
  ASSIGN_OR_RETURN(Address bound, Address::Parse(address));
  try {
    // Never stopped: that takes a polling interval, longer than many whole runs.
    prometheus::Exposer& exposer = *absl::IgnoreLeak(new prometheus::Exposer(bound.ToString()));
    exposer.RegisterCollectable(registry);
    bound.port = exposer.GetListeningPorts().at(0);
  } catch (const std::exception&) {
    return CannotListen(bound, "metrics");
  }
  return absl::StrCat("http://", bound.ToString(), "/metrics");
}

}  // namespace fedflock
