#include "coordinator/federated/conflicts.h"

#include <algorithm>

#include "common/experiment/schema.h"
#include "common/methods.h"
#include "common/model/graph.h"
#include "common/user_method.h"

namespace fedflock {
namespace {

// As in "`federated.aggregator: median`".
std::string Chosen(std::string_view key, const google::protobuf::Message& choice) {
  const auto* kind = ChosenKind(choice);
  return absl::StrCat("`", key, ": ", kind == nullptr ? "" : kind->name(), "`");
}

bool ChangesUpdates(const pb::Attack& attack) {
  return attack.has_flip_sign() || attack.has_scale();
}

absl::Status CheckGossip(const pb::Experiment& experiment) {
  return Refuse("`gossip`",
                {{experiment.has_privacy(), "`privacy`", "its bound is for a server's sum"},
                 {experiment.has_devices(), "`devices`", "use `gossip.delay`, `drop` and `churn`"},
                 {ChangesUpdates(experiment.attack()), Chosen("attack", experiment.attack()),
                  "nodes send models, not updates"},
                 {experiment.evaluation().fine_tune_epochs() > 0, "`evaluation.fine_tune_epochs`",
                  "each node already has its own model"}});
}

absl::Status CheckAlgorithm(const pb::Experiment& experiment) {
  const pb::Federated& federated = experiment.federated();
  const pb::Algorithm& algorithm = federated.algorithm();
  const pb::Optimizer& optimizer = experiment.client().optimizer();
  const bool baseline = algorithm.has_local() || algorithm.has_pooled();
  const bool tunes = experiment.evaluation().fine_tune_epochs() > 0;
  const bool has_private = !federated.private_layers().empty();
  constexpr std::string_view kNoSteps = "its clients take no steps";
  return Refuse(
      Chosen("federated.algorithm", algorithm),
      {{(algorithm.has_scaffold() || algorithm.has_fednova()) && !optimizer.has_sgd(),
        Chosen("client.optimizer", optimizer), "its formula holds only for `sgd`"},
       {algorithm.has_fednova() && optimizer.sgd().nesterov(), "`client.optimizer.nesterov`",
        "its formula holds only for plain momentum"},
       {algorithm.has_scaffold() && optimizer.sgd().lr() == 0, "`client.optimizer.lr: 0`",
        "its controls are divided by the rate"},
       {algorithm.has_scaffold() && !federated.aggregator().has_mean(),
        Chosen("federated.aggregator", federated.aggregator()),
        "a bad client would still reach the others through the mean of the controls"},
       {algorithm.has_scaffold() && (federated.has_clip() || !federated.zeroing().has_none()),
        federated.has_clip() ? "`federated.clip`" : "`federated.zeroing`",
        "a huge update would still reach the others through its control"},
       {algorithm.has_ditto() && has_private, "`federated.private_layers`",
        "each client already has a whole model of its own"},
       {algorithm.has_fedsgd() && has_private, "`federated.private_layers`", kNoSteps},
       {algorithm.has_fedsgd() && tunes, "`evaluation.fine_tune_epochs`", kNoSteps},
       {algorithm.has_fedsgd() && experiment.devices().partial_work(), "`devices.partial_work`",
        kNoSteps},
       {algorithm.has_fedbuff() && experiment.devices().over_selection() > 0,
        "`devices.over_selection`", "its rounds wait for no straggler"},
       {algorithm.has_fedbuff() && federated.selection().has_loss(), "`federated.selection: loss`",
        "it draws one client at a time, as a place comes free"},
       {baseline && experiment.has_privacy(), "`privacy`", "it sends no update to clip"},
       {baseline && ChangesUpdates(experiment.attack()), Chosen("attack", experiment.attack()),
        "it sends no update to change"},
       {algorithm.has_pooled() && experiment.has_devices(), "`devices`", "no client trains"},
       {algorithm.has_pooled() && tunes, "`evaluation.fine_tune_epochs`", "no client trains"},
       {algorithm.has_pooled() && experiment.has_attack(), "`attack`", "no client trains"}});
}

absl::Status CheckPrivacy(const pb::Experiment& experiment, const pb::ModelGraph& model) {
  const pb::Federated& federated = experiment.federated();
  const pb::Algorithm& algorithm = federated.algorithm();
  const bool central = experiment.privacy().noise() == pb::Privacy::central;
  const auto buffer = std::ranges::find_if(model.state(), [](const pb::StateTensor& tensor) {
    return tensor.role() != pb::StateTensor::PARAMETER && !tensor.is_private() &&
           !tensor.is_frozen();
  });
  const bool has_buffer = buffer != model.state().end();
  constexpr std::string_view kNotPoisson =
      "the accountant needs each client to be drawn by itself, with the same chance";
  return Refuse(
      "`privacy`",
      {{has_buffer, absl::StrCat("the model's buffer `", has_buffer ? buffer->name() : "", "`"),
        "batch-norm statistics and the like would leave the clients without noise. Use group norm, "
        "or `federated.private_layers: [batch_norm]`"},
       {federated.has_clip() || federated.has_adaptive_clip(),
        federated.has_clip() ? "`federated.clip`" : "`federated.adaptive_clip`",
        "give it under `privacy`"},
       {algorithm.has_scaffold(), "`federated.algorithm: scaffold`",
        "its controls would leave the clients without noise"},
       {algorithm.has_fednova(), "`federated.algorithm: fednova`",
        "its step gives away the clients' sizes"},
       {algorithm.has_fedbuff(), "`federated.algorithm: fedbuff`", kNotPoisson},
       {!federated.selection().has_uniform(), Chosen("federated.selection", federated.selection()),
        kNotPoisson},
       {experiment.devices().over_selection() > 0, "`devices.over_selection`", kNotPoisson},
       {experiment.has_devices() && !experiment.devices().availability().has_none(),
        "`devices.availability`", kNotPoisson},
       {federated.weighting() == pb::Federated::examples, "`federated.weighting: examples`",
        "a large client would change the sum by more than the clipping norm"},
       {federated.zeroing().has_adaptive(), "`federated.zeroing: adaptive`",
        "its threshold follows the updates without noise. Use `fixed`"},
       {central && !federated.aggregator().has_mean(),
        Chosen("federated.aggregator", federated.aggregator()),
        "central noise is sized for a sum. Use `noise: local`"},
       {central && !federated.compression().has_none(),
        Chosen("federated.compression", federated.compression()),
        "a compressed update can exceed the clipping norm. Use `noise: local`"},
       {!central && experiment.devices().has_deadline(), "`devices.deadline` beside `noise: local`",
        "missing it would tell the server that a client is large"},
       {!central && experiment.privacy().has_adaptive_clip(),
        "`adaptive_clip` beside `noise: local`",
        "each client would tell the server whether it was clipped"}});
}

absl::Status CheckNeeds(const pb::Experiment& experiment, const Store& store) {
  const pb::Federated& federated = experiment.federated();
  const bool tunes = experiment.evaluation().fine_tune_epochs() > 0;
  if ((tunes || HasPersonalModels(federated)) && experiment.evaluation().every() > 0 &&
      !store.has_local_tests() && (tunes || !store.test_rows().empty())) {
    return BadInput(
        "data.local_test: expected `own` or `iid`, since each client is scored with a model of its "
        "own, found none");
  }
  if (federated.save_clients() && !HasPersonalModels(federated))
    return BadInput(
        "federated.save_clients: expected `private_layers`, `ditto` or `local`, found clients with "
        "no tensors of their own");
  if (federated.has_adaptive_clip() && !federated.has_clip())
    return BadInput("federated.adaptive_clip: expected a `clip` to start from, found none");
  if (federated.adaptive_clip().has_count_noise())
    return BadInput(
        "federated.adaptive_clip.count_noise: expected it under `privacy`, found it under "
        "`federated`");
  if (experiment.devices().partial_work() && !experiment.devices().has_deadline())
    return BadInput("devices.partial_work: expected a `deadline`, found none");
  return absl::OkStatus();
}

}  // namespace

absl::Status Refuse(std::string_view what, std::initializer_list<Conflict> conflicts) {
  for (const auto& [found, key, reason] : conflicts) {
    if (found) return BadInput(key, " does not go with ", what, ": ", reason);
  }
  return absl::OkStatus();
}

bool HasPlainServer(const pb::Federated& federated) {
  const pb::Optimizer::Sgd& sgd = federated.server_optimizer().sgd();
  const pb::Schedule& schedule = federated.server_lr_schedule();
  return sgd.lr() == 1 && sgd.momentum() == 0 && sgd.weight_decay() == 0 &&
         schedule.has_constant() && schedule.constant().warmup_rounds() == 0;
}

absl::Status CheckDriven(const pb::Experiment& experiment, const pb::ModelGraph& model) {
  const pb::Federated& federated = experiment.federated();
  const pb::Algorithm& algorithm = federated.algorithm();
  const pb::UserMethod& method = model.method();
  constexpr std::string_view kYours = "the server's part is yours to write";
  constexpr std::string_view kStateless =
      "each call stands alone, so that a lost worker costs nothing";
  // gRPC takes messages of 256 MiB.
  constexpr int64_t kMaxModelBytes = int64_t{128} << 20;
  return Refuse("a loop of your own",
                {{experiment.has_gossip(), "`gossip`", "that has no server"},
                 {!algorithm.has_fedavg() && !algorithm.has_fedsgd() && !algorithm.has_fedprox(),
                  Chosen("federated.algorithm", algorithm), "use `fedavg`, `fedsgd` or `fedprox`"},
                 {ClientStates(federated, model) > 0 || !method.state().empty(),
                  "state that clients or a method keep", kStateless},
                 {federated.has_adaptive_clip() || federated.zeroing().has_adaptive(),
                  "an adaptive threshold", kStateless},
                 {NeedsEveryUpdate(federated, model) || HasFunction(method, "server_step"),
                  "an aggregator or a server step", kYours},
                 {!HasPlainServer(federated), "a server optimiser or its schedule", kYours},
                 {!federated.selection().has_uniform(), "`federated.selection`", kYours},
                 {experiment.has_privacy(), "`privacy`", kYours},
                 {experiment.has_devices(), "`devices`", kYours},
                 {experiment.has_stop(), "`stop`", kYours},
                 {StateBytes(model) > kMaxModelBytes, "a model of over 128 MiB that trains",
                  "it travels whole in each call"}});
}

absl::Status CheckConflicts(const pb::Experiment& experiment, const pb::ModelGraph& model,
                            const Store& store) {
  if (experiment.has_gossip()) return CheckGossip(experiment);
  RETURN_IF_ERROR(CheckAlgorithm(experiment));
  if (experiment.has_privacy()) RETURN_IF_ERROR(CheckPrivacy(experiment, model));
  return CheckNeeds(experiment, store);
}

}  // namespace fedflock
