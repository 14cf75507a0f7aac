#include "coordinator/federated/method_plan.h"

#include <algorithm>
#include <set>

#include "common/device_speeds.h"
#include "common/methods.h"
#include "common/model/graph.h"
#include "common/protocol.h"
#include "coordinator/federated/conflicts.h"
#include "coordinator/federated/privacy.h"

namespace fedflock {
namespace {

constexpr int64_t kDefaultCohort = 10;
constexpr int64_t kMaxCohort = 10'000'000;
constexpr int64_t kDefaultBuffer = 10;
// Krum holds a number for each pair of updates.
constexpr int64_t kMaxPairedUpdates = 5000;
constexpr double kDefaultExamplesPerSecond = 100;
// clients.safetensors is put together in memory.
constexpr int64_t kBytesSavedByDefault = int64_t{256} << 20;
constexpr int64_t kMaxSavedBytes = int64_t{16} << 30;

// So that one file serves for a method and its baselines.
absl::Status StripForBaseline(pb::Federated& federated) {
  pb::Federated plain;
  RETURN_IF_ERROR(ReadMessage({}, {}, plain));
  plain.mutable_server_optimizer()->mutable_sgd()->set_lr(1);
  *plain.mutable_algorithm() = federated.algorithm();
  if (federated.algorithm().has_local()) {
    plain.set_clients_per_round(federated.has_clients_per_round() ? federated.clients_per_round()
                                                                  : kWord);
    *plain.mutable_selection() = federated.selection();
    if (federated.has_save_clients()) plain.set_save_clients(federated.save_clients());
  } else {
    plain.set_clients_per_round(1);
  }
  federated = std::move(plain);
  return absl::OkStatus();
}

absl::Status CompleteCohort(pb::Experiment& experiment, int64_t clients) {
  pb::Federated& federated = *experiment.mutable_federated();
  if (!federated.has_clients_per_round()) {
    federated.set_clients_per_round(clients < kDefaultCohort ? kWord : kDefaultCohort);
  }
  const int64_t cohort = CohortSize(experiment, clients);
  if (cohort <= std::min(clients, kMaxCohort)) return absl::OkStatus();
  return BadInput("federated.clients_per_round: expected at most ", std::min(clients, kMaxCohort),
                  cohort > clients ? ", the number of clients" : "", ", found ", cohort);
}

absl::Status CompleteBuffer(pb::Experiment& experiment, const Store& store) {
  const int64_t with_rows = ClientsWithRows(store);
  pb::Algorithm::FedBuff& fedbuff =
      *experiment.mutable_federated()->mutable_algorithm()->mutable_fedbuff();
  if (!fedbuff.has_buffer())
    fedbuff.set_buffer(
        std::min({kDefaultBuffer, CohortSize(experiment, store.clients()), with_rows}));
  if (fedbuff.buffer() > with_rows) {
    return BadInput("federated.algorithm.buffer: expected at most ", with_rows,
                    ", the number of clients that have rows, found ", fedbuff.buffer());
  }
  return experiment.has_devices() ? absl::OkStatus()
                                  : ReadMessage({}, {}, *experiment.mutable_devices());
}

absl::Status CompleteDevices(pb::Devices& devices) {
  if (!devices.has_examples_per_second())
    devices.mutable_examples_per_second()->mutable_constant()->set_value(kDefaultExamplesPerSecond);
  for (int speed = 0; speed < kSpeeds; ++speed) {
    const pb::Rate* rate = RateOf(devices, speed);
    if (rate == nullptr || rate->uniform().min() <= rate->uniform().max()) continue;
    return BadInput("devices.", kSpeedKeys[speed], ": expected a `max` of at least the `min`, ",
                    rate->uniform().min(), ", found ", rate->uniform().max());
  }
  return absl::OkStatus();
}

template <typename Krum>
absl::Status CompleteKrum(Krum& krum, int64_t updates) {
  if (!krum.has_attackers()) krum.set_attackers(std::max<int64_t>(updates - 3, 0) / 2);
  if (updates >= 2 * krum.attackers() + 3) return absl::OkStatus();
  return BadInput("federated.aggregator: expected at least ", 2 * krum.attackers() + 3,
                  " updates a round, which Krum needs against ", krum.attackers(),
                  " `attackers`, found ", updates);
}

absl::Status CompleteAggregator(pb::Aggregator& aggregator, int64_t updates) {
  const bool pairs = aggregator.has_krum() || aggregator.has_multi_krum();
  if (pairs && updates > kMaxPairedUpdates) {
    return BadInput("federated.aggregator: expected at most ", kMaxPairedUpdates,
                    " updates a round, since `", ChosenKind(aggregator)->name(),
                    "` compares every pair, found ", updates);
  }
  if (aggregator.multi_krum().keep() > updates) {
    return BadInput("federated.aggregator.keep: expected at most the ", updates,
                    " updates of a round, found ", aggregator.multi_krum().keep());
  }
  if (aggregator.has_krum()) return CompleteKrum(*aggregator.mutable_krum(), updates);
  return aggregator.has_multi_krum() ? CompleteKrum(*aggregator.mutable_multi_krum(), updates)
                                     : absl::OkStatus();
}

absl::Status CompletePrivacy(pb::Experiment& experiment, int64_t clients) {
  RETURN_IF_ERROR(CompleteNoise(experiment, clients));
  pb::Privacy& privacy = *experiment.mutable_privacy();
  if (!privacy.has_adaptive_clip()) return absl::OkStatus();
  pb::AdaptiveClip& adaptive = *privacy.mutable_adaptive_clip();
  if (!adaptive.has_quantile()) adaptive.set_quantile(0.5);
  if (!adaptive.has_count_noise())
    adaptive.set_count_noise(static_cast<double>(CohortSize(experiment, clients)) / 20);
  if (privacy.noise_multiplier() < 2 * adaptive.count_noise()) return absl::OkStatus();
  return BadInput(
      "privacy.adaptive_clip.count_noise: expected more than half of the noise multiplier, ",
      privacy.noise_multiplier(), ", or the count alone would spend all of epsilon, found ",
      adaptive.count_noise());
}

// The names of the modules, each with its dot.
std::set<std::string> BatchNorms(const pb::ModelGraph& model) {
  std::set<std::string> modules;
  for (const pb::Node& node : model.train().nodes()) {
    if (node.op() != "aten::batch_norm") continue;
    for (const char* argument : {"weight", "running_mean"}) {
      const std::string& name = ArgumentOf(node, argument).tensor();
      if (!name.empty()) modules.insert(name.substr(0, name.rfind('.') + 1));
    }
  }
  return modules;
}

absl::Status MarkPrivate(const pb::Federated& federated, pb::ModelGraph& model) {
  const std::set<std::string> norms = BatchNorms(model);
  std::set<std::string> unmatched(federated.private_layers().begin(),
                                  federated.private_layers().end());
  std::vector<std::string> names;
  for (pb::StateTensor& tensor : *model.mutable_state()) {
    if (tensor.is_frozen()) continue;
    const std::string& name = names.emplace_back(tensor.name());
    tensor.set_is_private(federated.algorithm().has_local());
    for (const std::string& pattern : federated.private_layers()) {
      if (!Matches(pattern, tensor) &&
          !(pattern == "batch_norm" && norms.contains(name.substr(0, name.rfind('.') + 1))))
        continue;
      tensor.set_is_private(true);
      unmatched.erase(pattern);
    }
  }
  if (!unmatched.empty())
    return BadInput("federated.private_layers: expected `", *unmatched.begin(),
                    "` to match a tensor, found none among ", FirstNames(names));
  if (SharedValues(model) > 0 || federated.algorithm().has_local()) return absl::OkStatus();
  return BadInput(
      "federated.private_layers: expected some parameters to be shared, found none. For that, use "
      "`algorithm: local`");
}

absl::Status CompleteSaving(pb::Federated& federated, const pb::ModelGraph& model,
                            int64_t clients) {
  if (!HasPersonalModels(federated)) return absl::OkStatus();
  const int64_t bytes = StateBytes(PersonalPart(federated, model)) * clients;
  if (!federated.has_save_clients()) federated.set_save_clients(bytes <= kBytesSavedByDefault);
  if (!federated.save_clients() || bytes <= kMaxSavedBytes) return absl::OkStatus();
  return BadInput("federated.save_clients: expected at most ", BytesText(kMaxSavedBytes),
                  " of the clients' own tensors, found ", BytesText(bytes));
}

}  // namespace

absl::Status PlanFederated(pb::Experiment& experiment, pb::ModelGraph& model, const Store& store) {
  pb::Federated& federated = *experiment.mutable_federated();
  const int64_t clients = store.clients();
  if (federated.algorithm().has_local() || federated.algorithm().has_pooled())
    RETURN_IF_ERROR(StripForBaseline(federated));
  const bool buffered = federated.algorithm().has_fedbuff();
  if (!federated.has_weighting()) {
    const bool uniform =
        experiment.has_privacy() || buffered || !federated.selection().has_uniform();
    federated.set_weighting(uniform ? pb::Federated::uniform : pb::Federated::examples);
  }
  RETURN_IF_ERROR(CompleteCohort(experiment, clients));
  RETURN_IF_ERROR(MarkPrivate(federated, model));
  RETURN_IF_ERROR(CheckConflicts(experiment, model, store));
  if (buffered) RETURN_IF_ERROR(CompleteBuffer(experiment, store));
  if (experiment.has_devices()) RETURN_IF_ERROR(CompleteDevices(*experiment.mutable_devices()));
  if (experiment.has_privacy()) RETURN_IF_ERROR(CompletePrivacy(experiment, clients));
  if (federated.has_adaptive_clip() && !federated.adaptive_clip().has_quantile())
    federated.mutable_adaptive_clip()->set_quantile(0.8);
  RETURN_IF_ERROR(
      CompleteAggregator(*federated.mutable_aggregator(), UpdatesPerRound(experiment, clients)));
  return CompleteSaving(federated, model, clients);
}

}  // namespace fedflock
