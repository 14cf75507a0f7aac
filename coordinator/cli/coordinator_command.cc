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

// The one in `folder`, which it makes if there is none.
absl::StatusOr<TlsIdentity> OwnIdentity(const fs::path& folder) {
  const fs::path certificate = folder / "tls.crt";
  const fs::path key = folder / "tls.key";
  if (!fs::exists(certificate)) {
    ASSIGN_OR_RETURN(const TlsIdentity made, MakeTlsIdentity());
    RETURN_IF_ERROR(WriteFileAtomically(key, made.key, PendingFile::kOwnerOnly));
    RETURN_IF_ERROR(WriteFileAtomically(certificate, made.certificates, PendingFile::kOwnerOnly));
  }
  return ReadIdentity(certificate, key);
}

absl::StatusOr<TlsIdentity> ChooseIdentity(const Flags& flags, const Address& listen) {
  if (!flags.tls_certificates.empty()) return ReadIdentity(flags.tls_certificates, flags.tls_key);
  return listen.IsLoopback() ? TlsIdentity() : OwnIdentity(flags.state);
}

absl::Status CheckAdvertised(const Flags& flags) {
  return flags.advertise.empty()
             ? absl::OkStatus()
             : Prefixed("--advertise", Address::Parse(flags.advertise).status());
}

// A file that is right already is left alone, since it may be a secret that is mounted read-only.
absl::Status KeepCredentials(const Credentials& credentials, const fs::path& file) {
  const absl::StatusOr<Credentials> earlier = ReadCredentials(file);
  if (earlier.ok() && earlier->ToJson() == credentials.ToJson()) return absl::OkStatus();
  return WriteFileAtomically(fs::absolute(file), credentials.ToJson(), PendingFile::kOwnerOnly);
}

}  // namespace

absl::Status CredentialsCommand(const Flags& flags) {
  RETURN_IF_ERROR(CheckAdvertised(flags));
  for (const char* name : {"credentials", "tls.crt", "tls.key"}) {
    if (fs::exists(flags.out / name))
      return BadInput("--out: ", flags.out.string(), " already has ", name,
                      "; choose another folder");
  }
  RETURN_IF_ERROR(Prefixed("--out", MakeFolder(flags.out)));
  ASSIGN_OR_RETURN(const TlsIdentity tls, OwnIdentity(flags.out));
  return KeepCredentials({NewToken(), flags.advertise, tls.certificates},
                         flags.out / "credentials");
}

absl::Status CoordinatorCommand(const Flags& flags) {
  ServerOptions options{.metrics = flags.cluster.metrics, .state = flags.state};
  ASSIGN_OR_RETURN(options.listen, Prefixed("--listen", Address::Parse(flags.listen)));
  RETURN_IF_ERROR(CheckAdvertised(flags));
  ASSIGN_OR_RETURN(const BlobStore blobs, Prefixed("--state", BlobStore::Open(flags.state)));
  ASSIGN_OR_RETURN(const FolderLock lock,
                   Prefixed("--state", FolderLock::Take(flags.state, "another coordinator")));
  // Runs hold their users' models and settings.
  RETURN_IF_ERROR(Prefixed("--state", MakePrivateFolder(flags.state / "runs")));
  PendingFile::RemoveLeftovers(BlobStore::FolderIn(flags.state));
  ASSIGN_OR_RETURN(options.tls, ChooseIdentity(flags, options.listen));
  // The token outlives a restart, so that the copies which workers hold stay good.
  const fs::path file = flags.credentials.empty() ? flags.state / "credentials" : flags.credentials;
  if (fs::exists(file)) {
    ASSIGN_OR_RETURN(const Credentials earlier, ReadCredentials(file));
    options.token = earlier.token;
  }
  options.publish = [&](Credentials credentials) {
    if (!flags.advertise.empty()) credentials.address = flags.advertise;
    return KeepCredentials(credentials, file);
  };
  ASSIGN_OR_RETURN(const auto server, CoordinatorServer::Start(options, blobs));
  SetInterruptCleanup([&] { return server->queue().Suspend(); });
  std::cerr << absl::StrCat("listening on ", server->address().ToString(), "\nmetrics at ",
                            server->metrics_url(), "\n",
                            options.tls.key.empty() ? "" : "traffic is encrypted with TLS\n");
  while (true) absl::SleepFor(absl::InfiniteDuration());
}

}  // namespace fedflock
