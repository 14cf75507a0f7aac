#pragma once

#include <string>
#include <string_view>

#include "common/status.h"

namespace fedflock {

struct Address {
  // An IPv6 address keeps its brackets.
  std::string host;
  int port = 0;

  // Reads HOST:PORT.
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool IsLoopback() const;
  std::string ToString() const { return absl::StrCat(host, ":", port); }
};

// Any free port on the loopback interface.
inline constexpr std::string_view kAnyLoopbackPort = "127.0.0.1:0";

// The error for an address that could not be bound; `use` is what it was for.
absl::Status CannotListen(const Address& address, std::string_view use);

}  // namespace fedflock
