#include "coordinator/cli/service_client.h"

#include <algorithm>

namespace fedflock {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(10);
constexpr absl::Duration kCallTimeout = absl::Minutes(10);
constexpr absl::Duration kRestartTimeout = absl::Minutes(10);

pb::RunRef RefTo(int64_t run) {
  pb::RunRef ref;
  ref.set_run(run);
  return ref;
}

absl::Status AddChunk(const pb::FileChunk& chunk, const fs::path& folder,
                      std::unique_ptr<PendingFile>& file) {
  const fs::path name = chunk.name();
  if (name.is_absolute() || std::ranges::contains(name, ".."))
    return absl::InternalError("the coordinator named a file outside the run's folder");
  if (file == nullptr) {
    RETURN_IF_ERROR(MakeFolder((folder / name).parent_path()));
    ASSIGN_OR_RETURN(file, PendingFile::Create(folder));
  }
  RETURN_IF_ERROR(file->Append(chunk.data()));
  return chunk.last() ? std::exchange(file, nullptr)->Commit(folder / name) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServiceClient> ServiceClient::Connect(const Credentials& credentials,
                                                     BlobStore blobs) {
  ASSIGN_OR_RETURN(auto client,
                   CoordinatorClient::Connect(credentials, std::move(blobs), kConnectTimeout));
  return ServiceClient(std::move(client));
}

absl::Status ServiceClient::Explained(const grpc::Status& status) const {
  if (status.error_code() != grpc::UNAVAILABLE) return FromGrpc(status);
  return Prefixed("lost the coordinator at " + client_.address().ToString(), FromGrpc(status));
}

template <typename Request, typename Reply>
absl::StatusOr<Reply> ServiceClient::Call(
    grpc::Status (pb::Coordinator::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
    const Request& request) const {
  Reply reply;
  RETURN_IF_ERROR(Explained(
      (client_.stub().*method)(NewCall(client_.token(), kCallTimeout).get(), request, &reply)));
  return reply;
}

absl::StatusOr<pb::RunStatus> ServiceClient::Submit(const pb::Submission& submission) const {
  for (const std::string& hash : BlobsOf(submission)) RETURN_IF_ERROR(client_.Upload(hash));
  return Call(&pb::Coordinator::Stub::Submit, submission);
}

absl::StatusOr<pb::ServiceStatus> ServiceClient::Status(int64_t run) const {
  return Call(&pb::Coordinator::Stub::Status, RefTo(run));
}

absl::StatusOr<pb::RunStatus> ServiceClient::Cancel(int64_t run) const {
  return Call(&pb::Coordinator::Stub::Cancel, RefTo(run));
}

absl::StatusOr<pb::RunStatus> ServiceClient::Watch(
    int64_t run, absl::FunctionRef<absl::Status(const pb::RunEvent&)> handle) const {
  while (true) {
    const auto call = NewCall(client_.token(), absl::InfiniteDuration());
    const auto stream = client_.stub().Watch(call.get(), RefTo(run));
    absl::Status handled;
    pb::RunEvent last;
    for (pb::RunEvents batch; stream->Read(&batch);) {
      for (pb::RunEvent& event : *batch.mutable_events()) {
        if (handled.ok()) handled = handle(last = std::move(event));
      }
      if (!handled.ok()) call->TryCancel();
    }
    absl::Status status = Explained(stream->Finish());
    if (handled.ok() && last.has_ended()) return last.ended();
    // The handler may lose the coordinator too.
    if (!handled.ok()) status = handled;
    if (!absl::IsUnavailable(status))
      return status.ok() ? absl::InternalError("the events ended early") : status;
    last.set_news(absl::StrCat("warning: lost the coordinator at ", client_.address().ToString(),
                               "; waiting for it"));
    RETURN_IF_ERROR(handle(last));
    RETURN_IF_ERROR(client_.WaitForCoordinator(kRestartTimeout));
  }
}

absl::StatusOr<std::vector<std::string>> ServiceClient::Fetch(int64_t run, const fs::path& folder,
                                                              std::string_view only) const {
  pb::FetchRequest request;
  request.set_run(run);
  request.set_only(only);
  const auto call = NewCall(client_.token(), kTransferTimeout);
  const auto stream = client_.stub().Fetch(call.get(), request);
  std::vector<std::string> names;
  absl::Status status;
  std::unique_ptr<PendingFile> file;
  for (pb::FileChunk chunk; stream->Read(&chunk);) {
    if (status.ok()) status = AddChunk(chunk, folder, file);
    if (!status.ok()) call->TryCancel();
    if (chunk.last()) names.push_back(chunk.name());
  }
  status.Update(Explained(stream->Finish()));
  RETURN_IF_ERROR(status);
  return names;
}

}  // namespace fedflock
