#pragma once

#include <filesystem>
#include <string>

#include "common/status.h"

namespace fedflock {

// What a worker or submitter needs to reach a coordinator. The token is a secret: never print it.
struct Credentials {
  std::string token;
  std::string address;
  // Those of its `TlsIdentity`; empty where it has no TLS.
  std::string certificate;

  std::string ToJson() const;
};

std::string NewToken();

// `address`, unless empty, replaces the one in the file.
absl::StatusOr<Credentials> ReadCredentials(const std::filesystem::path& file,
                                            const std::string& address = "");

}  // namespace fedflock
