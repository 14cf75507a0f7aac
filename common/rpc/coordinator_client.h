#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/data/blob_store.h"
#include "common/rpc/credentials.h"
#include "common/rpc/transport.h"
#include "proto/services.grpc.pb.h"

namespace fedflock {

// A connection to a coordinator, from a process that keeps its blobs in `blobs`. Thread-safe.
class CoordinatorClient {
 public:
  // Waits up to `timeout` for the coordinator to answer, and checks the credentials.
  static absl::StatusOr<CoordinatorClient> Connect(const Credentials& credentials, BlobStore blobs,
                                                   absl::Duration timeout);

  // The same again, after the coordinator was lost.
  absl::Status WaitForCoordinator(absl::Duration timeout) const;

  // Each does nothing where the other side has the blob already, and gives up once `stop` holds.
  absl::Status Upload(const std::string& hash, const std::atomic<bool>& stop = false) const;
  absl::Status Download(const std::string& hash, const std::atomic<bool>& stop) const;
  // A piece of a run's checkpoint, which is not kept.
  absl::StatusOr<std::string> ReadPiece(int64_t run, const std::string& hash) const;

  pb::Coordinator::Stub& stub() const { return *stub_; }
  const std::string& token() const { return token_; }
  const Address& address() const { return address_; }
  const BlobStore& blobs() const { return blobs_; }

 private:
  CoordinatorClient(Address address, std::string token, BlobStore blobs,
                    const std::shared_ptr<grpc::Channel>& channel);
  absl::StatusOr<bool> Has(const std::string& hash, absl::Duration timeout) const;

  Address address_;
  std::string token_;
  BlobStore blobs_;
  std::unique_ptr<pb::Coordinator::Stub> stub_;
};

// The hashes of the blobs that a run reads.
std::vector<std::string> BlobsOf(const pb::Submission& submission);
std::vector<std::string> BlobsOf(const pb::Results& results);

// The two ends of a blob's stream, for clients and servers alike. A write that fails means that the
// call has ended, and its status says why.
void WriteBlobChunks(std::string_view bytes, absl::FunctionRef<bool(const pb::BlobChunk&)> write);
absl::StatusOr<BlobStore::Writer> ReadBlobChunks(absl::FunctionRef<bool(pb::BlobChunk*)> read,
                                                 const BlobStore& blobs);

}  // namespace fedflock
