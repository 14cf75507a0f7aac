#include "coordinator/federated/virtual_devices.h"

#include <algorithm>
#include <cmath>

#include "common/protocol.h"

namespace fedflock {
namespace {

// A drawn speed is at least this share of its mean.
constexpr double kLeastShare = 0.01;

// Beyond 30 million years the clock's ticks stand still, and do not overflow.
int64_t TickOf(double seconds) { return static_cast<int64_t>(std::min(seconds, 1e15)); }

}  // namespace

absl::StatusOr<VirtualDevices> VirtualDevices::Load(const RunContext& run) {
  const pb::Devices& devices = run.experiment().devices();
  ASSIGN_OR_RETURN(DeviceSpeeds speeds, DeviceSpeeds::Load(run.submission.device_speeds(), devices,
                                                           run.store.clients(), run.blobs));
  ChurnTrace trace;
  if (devices.availability().has_trace()) {
    ASSIGN_OR_RETURN(
        trace, ChurnTrace::Load(run.submission.churn_trace(), run.store.clients(), run.blobs));
  }
  return VirtualDevices(run, std::move(speeds), std::move(trace));
}

VirtualDevices::VirtualDevices(const RunContext& run, DeviceSpeeds speeds, ChurnTrace trace)
    : experiment_(run.experiment()),
      store_(run.store),
      trip_(RoundTripOf(experiment_.federated(), run.model)),
      speeds_(std::move(speeds)),
      churn_(Churn::Make(experiment_.devices().availability(), store_.clients(), experiment_.seed(),
                         std::move(trace))) {}

bool VirtualDevices::IsOnline(int64_t client, double now) {
  return churn_ == nullptr || churn_->IsPresent(static_cast<int32_t>(client), TickOf(now));
}

double VirtualDevices::NextOnline(double now, absl::FunctionRef<bool(int64_t)> wanted) {
  int64_t first = Churn::kNever;
  for (int32_t client = 0; client < store_.clients(); ++client) {
    if (!wanted(client)) continue;
    if (IsOnline(client, now)) return now;
    first = std::min(first, churn_->NextChange(client, TickOf(now)));
  }
  return first > TickOf(INFINITY) ? INFINITY : static_cast<double>(first);
}

double VirtualDevices::DrawSpeed(int speed, int64_t client, RandomStream& events) const {
  const pb::Rate* rate = RateOf(experiment_.devices(), speed);
  if (rate == nullptr) return INFINITY;
  if (rate->has_file()) return DrawFromFile(speed, client, events);
  RandomStream random(experiment_.seed(), Purpose::kDeviceSpeed, {client, speed});
  if (rate->has_uniform())
    return std::lerp(rate->uniform().min(), rate->uniform().max(), random.Uniform());
  if (rate->has_lognormal())
    return rate->lognormal().median() * std::exp(rate->lognormal().sigma() * random.Normal());
  return rate->constant().value();
}

double VirtualDevices::DrawFromFile(int speed, int64_t client, RandomStream& events) const {
  const pb::Rate::File& file = RateOf(experiment_.devices(), speed)->file();
  const auto has_this_file = [&](int other) {
    const pb::Rate* rate = RateOf(experiment_.devices(), other);
    return rate != nullptr && rate->file().path() == file.path();
  };
  int first = 0;
  while (!has_this_file(first)) ++first;
  const SpeedTable& table = speeds_.tables[speed];
  const int64_t row = file.in_order()
                          ? client
                          : RandomStream(experiment_.seed(), Purpose::kDeviceSpeed, {client, first})
                                .Below(std::ssize(table.means));
  const double mean = table.means[row];
  if (table.deviations.empty()) return mean;
  // More than half of the draws pass.
  while (true) {
    const double drawn = mean + table.deviations[row] * events.Normal();
    if (drawn >= kLeastShare * mean) return drawn;
  }
}

int64_t VirtualDevices::StepsWithin(double examples, int64_t rows) const {
  const pb::Client& client = experiment_.client();
  const auto whole = static_cast<int64_t>(std::max(examples, 0.0));
  const int64_t in_last_epoch =
      client.batch_size() == kWord ? 0 : whole % rows / client.batch_size();
  return whole / rows * StepsInEpoch(client, rows) + in_last_epoch;
}

Errand VirtualDevices::Send(int64_t client, double now, int64_t occasion) {
  const pb::Devices& devices = experiment_.devices();
  RandomStream events(experiment_.seed(), Purpose::kDeviceEvents, {occasion, client});
  Errand errand{.lot = events.Bits()};
  const bool gives_up = events.Uniform() < devices.dropout();
  const double patience = events.Uniform();
  const int passes = experiment_.federated().algorithm().has_ditto() ? 2 : 1;
  const double speed = DrawSpeed(kCompute, client, events) / passes;
  double transfer = static_cast<double>(trip_.down) / DrawSpeed(kDownload, client, events);
  transfer += static_cast<double>(trip_.up) / DrawSpeed(kUpload, client, events);

  const int64_t rows = store_.ClientSize(client);
  const auto seconds_of = [&](int64_t steps) {
    return transfer + static_cast<double>(LocalWorkOf(experiment_, rows, steps).examples) / speed;
  };
  const double deadline = devices.has_deadline() ? devices.deadline() : INFINITY;
  if (devices.partial_work() && seconds_of(0) > deadline)
    errand.steps = StepsWithin((deadline - transfer) * speed, rows);
  const double needed =
      errand.steps > 0 ? std::min(seconds_of(errand.steps), deadline) : seconds_of(0);

  errand.end = now + std::min(gives_up ? patience * needed : needed, deadline);
  errand.arrives = !gives_up && needed <= deadline;
  if (churn_ == nullptr) return errand;
  const auto leaves =
      static_cast<double>(churn_->NextChange(static_cast<int32_t>(client), TickOf(now)));
  if (leaves < errand.end) return {.end = std::max(leaves, now), .lot = errand.lot};
  return errand;
}

absl::Status AllOffline(double now) {
  return absl::AbortedError(
      absl::StrCat("all clients that could train stay offline from simulated second ", now, " on"));
}

}  // namespace fedflock
