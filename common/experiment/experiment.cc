#include "common/experiment/experiment.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/files.h"
#include "common/model/learners.h"

namespace fedflock {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

absl::Status CompleteOptimizer(double default_sgd_lr, pb::Optimizer& optimizer) {
  if (!optimizer.has_sgd()) return absl::OkStatus();
  pb::Optimizer::Sgd& sgd = *optimizer.mutable_sgd();
  if (!sgd.has_lr()) sgd.set_lr(default_sgd_lr);
  if (sgd.nesterov() && sgd.momentum() == 0) {
    return BadInput("expected a momentum above 0 with `nesterov`, found 0");
  }
  return absl::OkStatus();
}

// The defaults and rules that depend on where a key stands.
absl::Status Complete(pb::Experiment& experiment) {
  RETURN_IF_ERROR(Prefixed(
      "client.optimizer",
      CompleteOptimizer(kDefaultClientLr, *experiment.mutable_client()->mutable_optimizer())));
  if (!experiment.client().has_shuffle())
    experiment.mutable_client()->set_shuffle(!IsSmallLearner(experiment.model()));
  if (experiment.has_gossip()) {
    if (!experiment.has_federated()) return absl::OkStatus();
    return BadInput("expected either `federated` or `gossip`, found both");
  }
  if (!experiment.has_federated())
    RETURN_IF_ERROR(ReadMessage({}, {}, *experiment.mutable_federated()));
  return Prefixed(
      "federated.server_optimizer",
      CompleteOptimizer(1, *experiment.mutable_federated()->mutable_server_optimizer()));
}

// `decay` maps q, as the schema defines it, to the factor.
template <typename Options, typename Decay>
double WarmUpThen(const Options& options, int64_t round, Decay decay) {
  const int64_t since_warmup = round - 1 - options.warmup_rounds();
  if (since_warmup < 0) {
    return static_cast<double>(round) / static_cast<double>(options.warmup_rounds());
  }
  auto q = static_cast<double>(since_warmup);
  if constexpr (requires { options.decay_rounds(); })
    q /= static_cast<double>(options.decay_rounds());
  if constexpr (requires { options.staircase(); }) q = options.staircase() ? std::floor(q) : q;
  return decay(options, q);
}

absl::StatusOr<Setting> SettingsOf(const std::string& yaml, const fs::path& file,
                                   absl::Span<const std::string> overrides) {
  ASSIGN_OR_RETURN(Setting root, ParseSettings(yaml, file.string()));
  for (const std::string& assignment : overrides) RETURN_IF_ERROR(ApplyOverride(assignment, root));
  return root;
}

}  // namespace

absl::StatusOr<Setting> LoadSettings(const fs::path& file,
                                     absl::Span<const std::string> overrides) {
  ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(file));
  if (mapped.bytes().size() > kMaxFileBytes) {
    return BadInput(file.string(), ": expected an experiment file of at most 1 MiB, found ",
                    mapped.bytes().size(), " bytes");
  }
  return SettingsOf(std::string(mapped.bytes()), file, overrides);
}

absl::StatusOr<pb::Experiment> ExperimentFrom(const Setting& root, const fs::path& file) {
  if (const Setting* sweep = root.Find("sweep"))
    return BadInput(sweep->origin, ": a file with a `sweep` section is for `fedflock sweep`");
  pb::Experiment experiment;
  RETURN_IF_ERROR(ReadMessage(root, file.parent_path(), experiment));
  RETURN_IF_ERROR(Prefixed(file.string(), Complete(experiment)));
  return experiment;
}

absl::StatusOr<pb::Experiment> ParseExperiment(const std::string& yaml, const fs::path& file,
                                               absl::Span<const std::string> overrides) {
  ASSIGN_OR_RETURN(const Setting root, SettingsOf(yaml, file, overrides));
  return ExperimentFrom(root, file);
}

absl::StatusOr<pb::Experiment> LoadExperiment(const fs::path& file,
                                              absl::Span<const std::string> overrides) {
  ASSIGN_OR_RETURN(const Setting root, LoadSettings(file, overrides));
  return ExperimentFrom(root, file);
}

double ScheduleFactor(const pb::Schedule& schedule, int64_t round) {
  switch (schedule.kind_case()) {
    case pb::Schedule::kExpDecay:
      return WarmUpThen(schedule.exp_decay(), round, [](const auto& options, double q) {
        return std::pow(options.decay_rate(), q);
      });
    case pb::Schedule::kInvLinDecay:
      return WarmUpThen(schedule.inv_lin_decay(), round, [](const auto& options, double q) {
        return 1 / (1 + options.decay_rate() * q);
      });
    case pb::Schedule::kInvSqrtDecay:
      return WarmUpThen(schedule.inv_sqrt_decay(), round, [](const auto& options, double q) {
        return 1 / std::sqrt(1 + options.decay_rate() * q);
      });
    case pb::Schedule::kCosine:
      return WarmUpThen(schedule.cosine(), round, [](const auto& options, double q) {
        const double wave = (1 + std::cos(std::numbers::pi * std::min(q, 1.0))) / 2;
        return std::lerp(options.final_factor(), 1.0, wave);
      });
    default:
      return WarmUpThen(schedule.constant(), round, [](const auto&, double) { return 1.0; });
  }
}

}  // namespace fedflock
