#include "common/rpc/credentials.h"

#include <openssl/rand.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/log/absl_check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/files.h"
#include "common/rpc/certificates.h"

namespace fedflock {

std::string Credentials::ToJson() const {
  return nlohmann::json{{"token", token},
                        {"address", address},
                        {"certificate", certificate},
                        {"server_name", ServerNameOf(certificate)}}
             .dump() +
         "\n";
}

std::string NewToken() {
  constexpr int kBytes = 32;
  std::string bytes(kBytes, '\0');
  ABSL_CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), kBytes), 1);
  return absl::BytesToHexString(bytes);
}

absl::StatusOr<Credentials> ReadCredentials(const fs::path& file, const std::string& address) {
  ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(file));
  // The parser's own message is left out, since it would quote the secret.
  const auto json = nlohmann::json::parse(mapped.bytes(), nullptr, /*allow_exceptions=*/false);
  const auto text = [&](const char* key) {
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
  };
  Credentials credentials{text("token"), address.empty() ? text("address") : address,
                          text("certificate")};
  if (credentials.token.empty() || credentials.address.empty() ||
      !std::ranges::all_of(credentials.token, absl::ascii_isgraph)) {
    return BadInput(file.string(),
                    ": expected the `credentials` file of a coordinator's state folder, found "
                    "other contents");
  }
  return credentials;
}

}  // namespace fedflock
