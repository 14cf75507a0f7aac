#include "worker/gossip/stage.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace fedflock {
namespace {

// Bounds the memory of models on their way, over all of a worker's peers.
constexpr int64_t kTransferBytes = int64_t{32} << 20;

}  // namespace

absl::Status StageRunner::Run(Stage& stage, double lr_factor) {
  if (!stage.sends.empty() || !stage.receives.empty()) RETURN_IF_ERROR(Transfer(stage));
  if (!stage.mixes.empty()) RETURN_IF_ERROR(Mix(stage));
  if (!stage.updates.empty()) RETURN_IF_ERROR(Train(stage, lr_factor));
  return absl::OkStatus();
}

absl::Status StageRunner::Transfer(Stage& stage) {
  clock_.Enter(pb::Activity::REDUCE);
  const int peers = collective_.size();
  std::vector<std::vector<int32_t>> leaving(peers);
  std::vector<std::vector<int32_t>> coming(peers);
  for (const auto& [peer, model] : stage.sends) leaving[peer].push_back(model->row);
  for (const auto& [peer, model] : stage.receives)
    coming[peer].push_back(model->row = versions_.NewRow());
  RETURN_IF_ERROR(rows_.Reserve(versions_.rows()));

  const size_t at_once = CeilDiv(kTransferBytes / peers, format_.bytes());
  for (size_t first = 0;; first += at_once) {
    const auto piece = [&](absl::Span<const int32_t> rows) {
      return rows.subspan(std::min(first, rows.size()), at_once);
    };
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    for (int peer = 0; peer < peers; ++peer) {
      if (first < leaving[peer].size()) sends.push_back({peer, rows_.Read(piece(leaving[peer]))});
      if (first >= coming[peer].size()) continue;
      receives.push_back({peer, at::empty({std::ssize(piece(coming[peer])), format_.size()},
                                          at::dtype(at::kFloat).device(device_.torch()))});
    }
    if (sends.empty() && receives.empty()) break;
    RETURN_IF_ERROR(collective_.Exchange(sends, receives));
    RETURN_IF_ERROR(collective_.Wait());
    for (const auto& [peer, values] : receives) rows_.Write(piece(coming[peer]), values);
  }
  stage.sends.clear();
  stage.receives.clear();
  return absl::OkStatus();
}

int32_t StageRunner::Place(const Model& out, const Model& input) {
  return out->row = input->references == 1 ? std::exchange(input->row, Version::kNoRow)
                                           : versions_.NewRow();
}

absl::Status StageRunner::Mix(Stage& stage) {
  clock_.Enter(pb::Activity::TRAIN);
  terms_.clear();
  mixes_.clear();
  for (const auto& [model, weight] : stage.terms) terms_.push_back({model->row, weight});
  size_t first = 0;
  for (const Stage::Mix& mix : stage.mixes) {
    mixes_.push_back({mix.rule, absl::MakeSpan(terms_).subspan(first, mix.terms),
                      Place(mix.out, stage.terms[first].model)});
    first += mix.terms;
  }
  RETURN_IF_ERROR(rows_.Reserve(versions_.rows()));
  RETURN_IF_ERROR(rows_.Mix(mixes_));
  stage.terms.clear();
  stage.mixes.clear();
  return absl::OkStatus();
}

absl::Status StageRunner::Train(Stage& stage, double lr_factor) {
  clock_.Enter(pb::Activity::TRAIN);
  if (!std::ranges::is_sorted(stage.updates, std::greater(), &Stage::Update::rows))
    std::ranges::stable_sort(stage.updates, std::greater(), &Stage::Update::rows);
  visits_.clear();
  outs_.clear();
  for (const Stage::Update& update : stage.updates) {
    visits_.push_back({update.node, update.number, update.start->row, update.start->ages});
    outs_.push_back(Place(update.out, update.start));
  }
  RETURN_IF_ERROR(rows_.Reserve(versions_.rows()));
  RETURN_IF_ERROR(rows_.Train(visits_, outs_, lr_factor));
  stage.updates.clear();
  return absl::OkStatus();
}

}  // namespace fedflock
