#pragma once

#include <string>

#include "common/status.h"

namespace fedflock {

// Both in PEM. The key is a secret: never print it. Both are empty where there is no TLS.
struct TlsIdentity {
  // The server's own first, and then any that vouch for it. Clients trust exactly these.
  std::string certificates;
  std::string key;
};

// A new key, and a certificate that it signs itself.
absl::StatusOr<TlsIdentity> MakeTlsIdentity();

// Checks that the key fits the first certificate, and that the others vouch for that one now.
absl::Status CheckTlsIdentity(const TlsIdentity& identity);

// A host name that the first of `certificates` is good for. Clients ask for that name, since they
// know the very certificate, and may reach its server by any address.
std::string ServerNameOf(const std::string& certificates);

}  // namespace fedflock
