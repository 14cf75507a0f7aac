#include "common/rpc/coordinator_client.h"

#include "absl/strings/match.h"
#include "absl/time/clock.h"

namespace fedflock {
namespace {

// The coordinator reads a blob through before it says that it has it.
constexpr absl::Duration kCallTimeout = absl::Minutes(30);
constexpr absl::Duration kConnectRetry = absl::Milliseconds(50);
// Twice the largest table.
constexpr int64_t kMaxBlobBytes = int64_t{32} << 30;

absl::Status DamagedBlob(std::string_view hash) {
  return absl::DataLossError(absl::StrCat("the coordinator's blob ", hash, " is damaged"));
}

}  // namespace

std::vector<std::string> BlobsOf(const pb::Submission& submission) {
  const pb::StoreRef& store = submission.store();
  std::vector hashes{store.train(), store.index(), submission.weights()};
  // A held-out test set is the training table, and each mention costs a pass to verify it.
  if (!store.test().empty() && store.test() != store.train()) hashes.push_back(store.test());
  for (const std::string& hash :
       {store.client_names(), submission.graph(), submission.churn_trace(),
        submission.device_speeds(), submission.method(), submission.exported_model(),
        submission.frozen_weights()}) {
    if (!hash.empty()) hashes.push_back(hash);
  }
  return hashes;
}

std::vector<std::string> BlobsOf(const pb::Results& results) {
  std::vector hashes{results.weights(), results.nodes()};
  std::erase(hashes, "");
  return hashes;
}

void WriteBlobChunks(std::string_view bytes, absl::FunctionRef<bool(const pb::BlobChunk&)> write) {
  pb::BlobChunk chunk;
  for (size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    chunk.set_data(bytes.substr(offset, kChunkBytes));
    if (!write(chunk)) return;
  }
}

absl::StatusOr<BlobStore::Writer> ReadBlobChunks(absl::FunctionRef<bool(pb::BlobChunk*)> read,
                                                 const BlobStore& blobs) {
  ASSIGN_OR_RETURN(BlobStore::Writer writer, blobs.NewWriter());
  int64_t size = 0;
  for (pb::BlobChunk chunk; read(&chunk);) {
    size += std::ssize(chunk.data());
    if (size > kMaxBlobBytes)
      return BadInput("expected a file of at most 32 GiB, found a larger one");
    RETURN_IF_ERROR(writer.Append(chunk.data()));
  }
  return writer;
}

CoordinatorClient::CoordinatorClient(Address address, std::string token, BlobStore blobs,
                                     const std::shared_ptr<grpc::Channel>& channel)
    : address_(std::move(address)),
      token_(std::move(token)),
      blobs_(std::move(blobs)),
      stub_(pb::Coordinator::NewStub(channel)) {}

absl::StatusOr<CoordinatorClient> CoordinatorClient::Connect(const Credentials& credentials,
                                                             BlobStore blobs,
                                                             absl::Duration timeout) {
  ASSIGN_OR_RETURN(Address address, Address::Parse(credentials.address));
  ASSIGN_OR_RETURN(const auto channel, OpenChannel(address, credentials.certificate));
  CoordinatorClient client(std::move(address), credentials.token, std::move(blobs), channel);
  RETURN_IF_ERROR(client.WaitForCoordinator(timeout));
  return client;
}

absl::Status CoordinatorClient::WaitForCoordinator(absl::Duration timeout) const {
  for (const absl::Time deadline = absl::Now() + timeout; absl::Now() < deadline;
       absl::SleepFor(kConnectRetry)) {
    const absl::Status status = Has("", deadline - absl::Now()).status();
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status))
      return Prefixed(address_.ToString(), status);
    // gRPC gives these no code of their own. Waiting would not mend them.
    for (const std::string_view sign :
         {"CERTIFICATE_VERIFY_FAILED", "certificate verify failed", "WRONG_VERSION_NUMBER",
          "wrong version number", "is not in peer certificate"}) {
      if (!absl::StrContains(status.message(), sign)) continue;
      return BadInput(
          address_.ToString(),
          ": expected TLS with the certificate in the credentials, found a server without it (",
          sign, ")");
    }
  }
  return absl::UnavailableError(absl::StrCat("no coordinator answered at ", address_.ToString(),
                                             " within ", absl::FormatDuration(timeout)));
}

absl::StatusOr<bool> CoordinatorClient::Has(const std::string& hash, absl::Duration timeout) const {
  const auto call = NewCall(token_, timeout);
  pb::BlobRef ref;
  ref.set_hash(hash);
  pb::BlobPresence presence;
  RETURN_IF_ERROR(FromGrpc(stub_->HasBlob(call.get(), ref, &presence)));
  return presence.present();
}

absl::Status CoordinatorClient::Upload(const std::string& hash,
                                       const std::atomic<bool>& stop) const {
  ASSIGN_OR_RETURN(const bool present, Has(hash, kCallTimeout));
  if (present) return absl::OkStatus();
  ASSIGN_OR_RETURN(const MappedFile file, blobs_.Map(hash));
  const auto call = NewCall(token_, kTransferTimeout);
  pb::BlobRef stored;
  const auto stream = stub_->PutBlob(call.get(), &stored);
  WriteBlobChunks(file.bytes(),
                  [&](const pb::BlobChunk& chunk) { return !stop && stream->Write(chunk); });
  if (stop) call->TryCancel();
  stream->WritesDone();
  RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  if (stored.hash() == hash) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("blob ", hash, " in ", blobs_.root().string(), " is damaged; delete it"));
}

absl::Status CoordinatorClient::Download(const std::string& hash,
                                         const std::atomic<bool>& stop) const {
  if (blobs_.Contains(hash)) return absl::OkStatus();
  const auto call = NewCall(token_, kTransferTimeout);
  pb::BlobRef ref;
  ref.set_hash(hash);
  const auto stream = stub_->GetBlob(call.get(), ref);
  ASSIGN_OR_RETURN(
      BlobStore::Writer writer,
      ReadBlobChunks([&](pb::BlobChunk* chunk) { return !stop && stream->Read(chunk); }, blobs_));
  if (stop) return absl::CancelledError("the download was cancelled");
  RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  ASSIGN_OR_RETURN(const std::string stored, writer.Commit());
  if (stored == hash) return absl::OkStatus();
  return DamagedBlob(hash);
}

absl::StatusOr<std::string> CoordinatorClient::ReadPiece(int64_t run,
                                                         const std::string& hash) const {
  const auto call = NewCall(token_, kTransferTimeout);
  pb::BlobRef ref;
  ref.set_hash(hash);
  ref.set_run(run);
  const auto stream = stub_->GetBlob(call.get(), ref);
  std::string bytes;
  for (pb::BlobChunk chunk; stream->Read(&chunk);) bytes += chunk.data();
  RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  if (Sha256Hex(bytes) == hash) return bytes;
  return DamagedBlob(hash);
}

}  // namespace fedflock
