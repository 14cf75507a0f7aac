#include <iostream>

#include "absl/time/clock.h"
#include "common/exit.h"
#include "coordinator/cli/commands.h"

namespace fedflock {
namespace {

absl::StatusOr<TlsIdentity> ReadIdentity(const fs::path& certificates, const fs::path& key) {
  ASSIGN_OR_RETURN(const MappedFile certificates_file, MappedFile::Open(certificates));
  ASSIGN_OR_RETURN(const MappedFile key_file, MappedFile::Open(key));
  TlsIdentity identity{std::string(certificates_file.bytes()), std::string(key_file.bytes())};
  RETURN_IF_ERROR(Prefixed(absl::StrCat(certificates.string(), " and ", key.string()),
                           CheckTlsIdentity(identity)));
  return identity;
}

absl::StatusOr<TlsIdentity> ChooseIdentity(const Flags& flags, const Address& listen) {
  if (!flags.tls_certificates.empty()) return ReadIdentity(flags.tls_certificates, flags.tls_key);
  if (listen.IsLoopback()) return TlsIdentity();
  const fs::path certificate = flags.state / "tls.crt";
  const fs::path key = flags.state / "tls.key";
  if (!fs::exists(certificate)) {
    ASSIGN_OR_RETURN(const TlsIdentity made, MakeTlsIdentity());
    RETURN_IF_ERROR(WriteFileAtomically(key, made.key, PendingFile::kOwnerOnly));
    RETURN_IF_ERROR(WriteFileAtomically(certificate, made.certificates, PendingFile::kOwnerOnly));
  }
  return ReadIdentity(certificate, key);
}

}  // namespace

absl::Status CoordinatorCommand(const Flags& flags) {
  ServerOptions options{.metrics = flags.cluster.metrics, .state = flags.state};
  ASSIGN_OR_RETURN(options.listen, Prefixed("--listen", Address::Parse(flags.listen)));
  ASSIGN_OR_RETURN(const BlobStore blobs, Prefixed("--state", BlobStore::Open(flags.state)));
  ASSIGN_OR_RETURN(const FolderLock lock,
                   Prefixed("--state", FolderLock::Take(flags.state, "another coordinator")));
  // Runs hold their users' models and settings.
  RETURN_IF_ERROR(Prefixed("--state", MakePrivateFolder(flags.state / "runs")));
  PendingFile::RemoveLeftovers(flags.state / "blobs");
  ASSIGN_OR_RETURN(options.tls, ChooseIdentity(flags, options.listen));
  // The token outlives a restart, so that the copies which workers hold stay good.
  const fs::path file = flags.state / "credentials";
  if (fs::exists(file)) {
    ASSIGN_OR_RETURN(const Credentials earlier, ReadCredentials(file));
    options.token = earlier.token;
  }
  ASSIGN_OR_RETURN(const auto server, CoordinatorServer::Start(options, blobs));
  RETURN_IF_ERROR(
      WriteFileAtomically(file, server->credentials().ToJson(), PendingFile::kOwnerOnly));
  SetInterruptCleanup([&] { return server->queue().Suspend(); });
  std::cerr << absl::StrCat("listening on ", server->address().ToString(), "\nmetrics at ",
                            server->metrics_url(), "\n",
                            options.tls.key.empty() ? "" : "traffic is encrypted with TLS\n");
  while (true) absl::SleepFor(absl::InfiniteDuration());
}

}  // namespace fedflock
