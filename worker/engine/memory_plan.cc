#include "worker/engine/memory_plan.h"

#include <algorithm>

#include "common/methods.h"
#include "common/model/graph.h"
#include "common/model/operators.h"
#include "common/user_method.h"
#include "worker/flat/optimizer.h"

namespace fedflock {
namespace {

constexpr int64_t kMaxStagingBytes = int64_t{128} << 20;

// The input and every layer's output, for one example.
int64_t RowBytes(const Job& job) {
  int64_t values = ElementCount(job.model.input_shape());
  for (const pb::Node& node : job.model.train().nodes()) {
    if (!IsView(node.op()) || BaseName(node.op()) == "flatten")
      values += ElementCount(node.shape());
  }
  return values * int64_t{sizeof(float)};
}

int64_t Moments(const pb::Optimizer& optimizer) { return Optimizer(optimizer).rule().moments(); }

int64_t TestRows(const Job& job) {
  return job.experiment.evaluation().every() == 0
             ? 0
             : std::min(job.TestPassRows(), std::max(std::ssize(job.store.test_rows()),
                                                     std::ssize(job.store.validation_rows())));
}

MemoryNeeds NeedsOf(const Job& job, int64_t model, int64_t pass_rows, int64_t test_pass_rows) {
  // A client has its model, its gradient and a partial sum of twice the width; each layer's output
  // has a gradient.

  const pb::Federated& federated = job.experiment.federated();
  const int64_t guides = job.guidance() == Job::Guidance::kNone ? 0 : 1;
  // A rule other than the mean holds its own clients' updates, and a slice of all the others.
  const int64_t updates =
      NeedsEveryUpdate(federated, job.model)
          ? CeilDiv(UpdatesPerRound(job.experiment, job.store.clients()) * std::min(job.ranks, 2),
                    job.ranks)
          : 0;
  return {.shared = (3 + Moments(federated.server_optimizer()) + 3 * guides + updates) * model +
                    std::ssize(job.frozen_weights),
          .per_client = (4 + Moments(job.experiment.client().optimizer()) + 3 * guides) * model +
                        (2 * pass_rows + std::min(test_pass_rows, TestRows(job))) * RowBytes(job)};
}

}  // namespace

MemoryNeeds MemoryNeeds::OfThreads(const Job& job, int64_t pass_rows, int64_t test_pass_rows) {
  return NeedsOf(job, StateBytes(job.model), pass_rows, test_pass_rows);
}

MemoryNeeds MemoryNeeds::OfStack(const Job& job, int64_t model, bool on_gpu) {
  MemoryNeeds needs = NeedsOf(job, model, job.LargestBatch(), 0);
  needs.shared += TestRows(job) * RowBytes(job);
  // Gossip gathers models into stacks, to mix them and on their way to and from the engine.
  if (job.experiment.has_gossip()) needs.per_client += 4 * model;
  if (on_gpu) {
    // A captured step has memory of its own beside that of its first run.
    needs.per_client *= 2;
    const int64_t sums = 1 + int{job.experiment.federated().algorithm().has_scaffold()} +
                         int{HasFunction(job.model.method(), "server_step")} +
                         std::ranges::count_if(job.model.method().state(), IsMessage);
    needs.shared += 6 * sums * model;
  }
  const Store& store = job.store;
  needs.data = store.train().bytes() + (store.tests_on_training_table() ? 0 : store.test().bytes());
  return needs;
}

absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs, int64_t budget,
                                      int64_t max_clients) {
  const int64_t spare = budget - needs.shared - needs.per_client;
  if (spare < 0) return BadInput(OneClientDoesNotFit(needs.shared + needs.per_client, budget));
  MemoryPlan plan;
  // Data that takes most of the memory would leave room for too few clients.
  const int64_t wanted = std::min(max_clients - 1, spare / 2 / needs.per_client) * needs.per_client;
  if (needs.data > spare - wanted)
    plan.staging_bytes = std::clamp<int64_t>(spare / 4, 1, kMaxStagingBytes);
  const int64_t data = plan.staging_bytes > 0 ? plan.staging_bytes : needs.data;
  plan.clients_in_flight =
      std::clamp<int64_t>(1 + (spare - data) / needs.per_client, 1, max_clients);
  plan.total_bytes = needs.shared + data + plan.clients_in_flight * needs.per_client;
  return plan;
}

std::string OneClientDoesNotFit(int64_t needed, int64_t free) {
  return absl::StrCat("out of memory: training one client needs about ", needed, " bytes (",
                      BytesText(needed), "), and ", free, " bytes (", BytesText(free),
                      ") are free. Lower `client.batch_size`, or allow more memory");
}

}  // namespace fedflock
