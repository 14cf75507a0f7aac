#include "worker/federated/method.h"

namespace fedflock {

std::vector<int64_t> Round::ClientsAt(absl::Span<const int64_t> positions) const {
  std::vector<int64_t> clients;
  clients.reserve(positions.size());
  for (const int64_t position : positions) clients.push_back(visits[position].client);
  return clients;
}

int64_t Round::CountAccepted(const std::vector<bool>& flags) const {
  int64_t count = 0;
  for (size_t i = 0; i < flags.size(); ++i) count += flags[i] && !rejected[i] ? 1 : 0;
  return count;
}

void Method::AddTo(ServerState& state, const Round& round, const ModelState& row) const {
  const std::vector position{round.server_position()};
  state.sink().Add(0, {position, UploadAll(position, context_.device)}, row);
}

}  // namespace fedflock
