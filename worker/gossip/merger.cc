#include "worker/gossip/merger.h"

#include <algorithm>
#include "common/user_method.h"

namespace fedflock {
namespace {

using enum MixRule::Kind;

MixRule::Kind KindOf(const Job& job) {
  const pb::Experiment& experiment = job.experiment;
  if (HasFunction(job.model.method(), "merge")) return kUser;
  if (experiment.model().name().has_matrix_factorisation()) return kByItem;
  if (experiment.gossip().node().has_partitioned()) return kPart;
  return experiment.gossip().node().has_sampled() ? kSample : kSum;
}

}  // namespace

Merger::Merger(const Job& job, Program& program)
    : program_(program),
      mode_(job.experiment.gossip().on_receive()),
      share_(job.experiment.gossip().merge()),
      kind_(KindOf(job)),
      aligns_(job.experiment.model().name().kmeans().matching() == pb::ZooModel::Kmeans::hungarian),
      keeps_age_(kind_ == kByItem || kind_ == kSample ||
                 job.experiment.model().name().has_kmeans()) {}

void Merger::Consume(Node& node, const Message& message) {
  const Model& received = message.model;
  MixRule rule{kind_, node.id};
  if (kind_ == kPart) rule.key = message.detail;
  if (kind_ == kSample) rule.key = static_cast<int64_t>(node.random.Bits());
  if (mode_ == pb::Gossip::pass) return Pass(node, received);
  if (mode_ == pb::Gossip::merge_update) {
    node.model = Merge(node, node.model, received, rule);
    return Train(node);
  }
  const Model adopted = Adopt(node, received);
  if (mode_ == pb::Gossip::update_merge) Train(node);
  Model trained = program_.Train(node, adopted);
  const bool replaces = mode_ == pb::Gossip::update && kind_ != kPart && kind_ != kSample;
  node.model = replaces ? std::move(trained) : Merge(node, node.model, trained, rule);
}

Model Merger::Adopt(const Node& node, const Model& received) {
  if (kind_ != kByItem) return program_.Fetch(received, node.worker);
  Model adopted = program_.Mix(node.worker, {}, {{&node.model, 0}, {&received, 1}});
  adopted->ages = received->ages;
  return adopted;
}

Model Merger::Align(const Model& model, const Model& reference, int worker) {
  return aligns_ ? program_.Mix(worker, {kAlign}, {{&model}, {&reference}}) : model;
}

Model Merger::Merge(const Node& node, const Model& own, const Model& received, MixRule rule) {
  const size_t part = kind_ == kPart ? rule.key : 0;
  const int64_t own_age = own->ages[part];
  const int64_t age = received->ages[part];
  const double share = share_.Of(static_cast<double>(own_age), static_cast<double>(age));
  if (kind_ == kUser) rule.set_ages({static_cast<float>(own_age), static_cast<float>(age)});
  const Model aligned = Align(received, own, node.worker);
  Model merged = program_.Mix(node.worker, rule, {{&own, 1 - share}, {&aligned, share}});
  if (!keeps_age_) merged->ages[part] = std::max(own_age, age);
  return merged;
}

void Merger::MixIn(Node& node, absl::Span<const Message> messages) {
  double total = 0;
  for (const Message& message : messages) total += message.weight;
  // Messages from the graphs of different rounds may weigh more than 1 together.
  const double scale = 1 / std::max(total, 1.0);
  absl::InlinedVector<Model, 8> aligned(messages.size());
  absl::InlinedVector<Program::Term, 8> terms{{&node.model, std::max(1 - total, 0.0)}};
  for (size_t i = 0; i < messages.size(); ++i) {
    aligned[i] = Align(messages[i].model, node.model, node.worker);
    terms.push_back({&aligned[i], messages[i].weight * scale});
  }
  node.model = Sum(node.worker, terms);
}

Model Merger::Sum(int worker, absl::Span<const Program::Term> terms) {
  Model sum = program_.Mix(worker, {}, terms);
  if (keeps_age_) return sum;
  for (const Program::Term& term : terms)
    sum->ages[0] = std::max(sum->ages[0], (*term.model)->ages[0]);
  return sum;
}

}  // namespace fedflock
