#include "worker/gossip/gossip_worker.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/crc/crc32c.h"
#include "common/gossip/generators.h"
#include "common/gossip/placement.h"
#include "common/host.h"
#include "common/model/graph.h"
#include "worker/gossip/advice.h"
#include "worker/gossip/protocol.h"

namespace fedflock {
namespace {

// A node's own model, and its share of those in messages, in caches and in the making. A worker
// that needs more pages the rest.
constexpr int64_t kRowsPerNode = 4;

struct Surroundings {
  Topology graph;
  std::unique_ptr<Churn> churn;
  std::vector<int32_t> workers;
};

absl::StatusOr<Surroundings> LoadSetting(const pb::Command::Start& start, const Store& store,
                                         const BlobStore& blobs) {
  const pb::Submission& submission = start.submission();
  const pb::Gossip& gossip = submission.experiment().gossip();
  const int64_t seed = submission.experiment().seed();
  Surroundings surroundings;
  if (gossip.topology().has_file()) {
    ASSIGN_OR_RETURN(surroundings.graph,
                     Topology::Load(submission.graph(), store.clients(), blobs));
  } else {
    surroundings.graph = DrawTopology(gossip.topology(), store.clients(), seed, 1);
  }
  ChurnTrace trace;
  if (gossip.churn().has_trace()) {
    ASSIGN_OR_RETURN(trace, ChurnTrace::Load(submission.churn_trace(), store.clients(), blobs));
  }
  surroundings.churn = Churn::Make(gossip.churn(), store.clients(), seed, std::move(trace));
  std::vector<int64_t> loads(store.clients());
  for (int64_t node = 0; node < store.clients(); ++node) loads[node] = store.ClientSize(node) + 1;
  surroundings.workers = PlaceNodes(surroundings.graph, loads, start.threads());
  return surroundings;
}

class Worker final : public GossipWorker {
 public:
  Worker(const Context& context, const PlannedEngine& engine, Surroundings surroundings,
         int64_t device_rows)
      : context_(context),
        job_(context.job),
        rank_(context.collective.rank()),
        format_(job_, engine.engine->layout()),
        row_context_{job_,         format_,           engine,       context.device,
                     context.pool, context.cancelled, context.notes},
        rows_(engine.stacked ? MakeTensorRows(row_context_, device_rows)
                             : MakeHostRows(row_context_)),
        program_(row_context_, *rows_, device_rows, context.collective, context.clock),
        merger_(job_, program_),
        evaluator_(row_context_, *rows_, program_, merger_, context.collective, context.clock),
        graph_(std::move(surroundings.graph)),
        post_(job_, format_, std::move(surroundings.churn)) {
    nodes_.reserve(graph_.nodes());
    for (int32_t id = 0; id < graph_.nodes(); ++id) {
      nodes_.push_back({.random = RandomStream(job_.experiment.seed(), Purpose::kNodeEvents, {id}),
                        .id = id,
                        .worker = surroundings.workers[id],
                        .rows = static_cast<int32_t>(job_.store.ClientSize(id))});
    }
    const World world{job_, graph_, nodes_, post_, program_, merger_, evaluator_};
    const pb::Gossip::Protocol protocol = world.gossip().protocol();
    protocol_ = protocol == pb::Gossip::dsgd
                    ? MakeDsgd(world)
                    : MakeTickLoop(world, protocol == pb::Gossip::all_to_all ? MakeAllToAll(world)
                                                                             : MakePairwise(world));
  }

  absl::Status StartFrom(const Weights& start) {
    std::vector<Model> shared(context_.collective.size());
    for (int worker = 0; worker < std::ssize(shared); ++worker)
      shared[worker] = program_.Declare(worker);
    for (Node& node : nodes_) node.model = shared[node.worker];
    return Fill({shared[rank_]}, [&](int64_t /*model*/) { return start; });
  }

  absl::Status StartApart() {
    std::vector<Model> models;
    std::vector<int32_t> ids;
    for (Node& node : nodes_) {
      node.model = program_.Declare(node.worker);
      if (node.worker != rank_) continue;
      models.push_back(node.model);
      ids.push_back(node.id);
    }
    return Fill(models, [&](int64_t model) {
      return DrawWeights(job_.model, job_.experiment.seed(), ids[model]);
    });
  }

  absl::StatusOr<pb::Report::GossipRound> RunRound(const pb::Command::GossipRound& round) override {
    context_.clock.Enter(pb::Activity::GATHER);
    const pb::Topology& topology = job_.experiment.gossip().topology();
    RETURN_IF_ERROR(CompareLayouts());
    if (round.round() > 1 && ChangesByRound(topology)) {
      graph_ = DrawTopology(topology, graph_.nodes(), job_.experiment.seed(), round.round());
    }
    program_.set_lr_factor(round.lr_factor());
    RETURN_IF_ERROR(protocol_->PlayRound(round.round()));
    RETURN_IF_ERROR(program_.Run());

    pb::Report::GossipRound report;
    if (round.evaluate()) RETURN_IF_ERROR(evaluator_.Evaluate(round.round(), nodes_, report));
    context_.clock.Enter(pb::Activity::IDLE);
    const UpdateLog log = rows_->TakeLog();
    *report.mutable_traffic() = post_.TakeTraffic();
    *report.mutable_losses() = log.losses.ToProto();
    report.set_examples(log.examples);
    report.set_skipped_steps(log.skipped_steps);
    report.mutable_diverged_nodes()->Assign(log.diverged_nodes.begin(), log.diverged_nodes.end());
    return report;
  }

  absl::Status Archive(StateArchive& state) override {
    GossipArchive archive(state, job_, program_, nodes_);
    for (Node& node : nodes_) {
      archive.Held(node.model, node.id);
      auto random = std::bit_cast<int64_t>(node.random);
      state.Integer(random);
      node.random = std::bit_cast<RandomStream>(random);
      state.Integer(node.updates);
      state.Index(node.tokens, int64_t{INT32_MAX} + 1);
    }
    post_.Archive(archive);
    protocol_->Archive(archive);
    state.Cut();
    RETURN_IF_ERROR(state.status());
    if (state.reading()) return Restore(state, archive.models());
    RETURN_IF_ERROR(Gather(archive.models(), [&](float* row) { format_.Archive(state, row); }));
    context_.clock.Enter(pb::Activity::IDLE);
    return absl::OkStatus();
  }

  absl::StatusOr<pb::Results> Export(const BlobStore& blobs, bool model_only) override {
    RETURN_IF_ERROR(CompareLayouts());
    ASSIGN_OR_RETURN(const at::Tensor mean, evaluator_.Mean(nodes_));
    Weights all(job_.model.state_size());
    const bool saves_nodes = job_.experiment.gossip().save_nodes() && !model_only;
    if (saves_nodes) RETURN_IF_ERROR(GatherNodes(all));
    context_.clock.Enter(pb::Activity::IDLE);
    pb::Results results;
    if (rank_ != 0) return results;
    Weights weights(job_.model.state_size());
    format_.Unpack(context_.device.Download(mean).Wait().data_ptr<float>(), weights);
    ASSIGN_OR_RETURN(*results.mutable_weights(), PutWeights(job_.model, weights, blobs));
    if (saves_nodes) {
      ASSIGN_OR_RETURN(*results.mutable_nodes(),
                       PutWeights(job_.model, all, blobs, {std::ssize(nodes_)}));
    }
    return results;
  }

 private:
  // Threads call `weights_of` at once, each with the index of a model.
  absl::Status Fill(absl::Span<const Model> models,
                    absl::FunctionRef<Weights(int64_t)> weights_of) {
    const int64_t at_once = std::max<int64_t>(rows_->rows_at_once(), context_.pool.size());
    for (int64_t first = 0; first < std::ssize(models); first += at_once) {
      const absl::Span<const Model> some = models.subspan(first, at_once);
      const at::Tensor values = at::zeros({std::ssize(some), format_.size()}, at::kFloat);
      RETURN_IF_ERROR(
          context_.pool.ForEachOfCost(std::ssize(some), format_.bytes(), [&](int, int64_t i) {
            format_.Pack(weights_of(first + i), values.data_ptr<float>() + i * format_.size());
          }));
      RETURN_IF_ERROR(program_.Fill(some, context_.device.Upload(values)));
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateArchive& state, absl::Span<const Model> models) {
    for (int64_t first = 0; first < std::ssize(models) && state.status().ok();
         first += RowsInTransit()) {
      const absl::Span<const Model> some = models.subspan(first, RowsInTransit());
      // Another worker's model is read into the row that the next one overwrites.
      const at::Tensor values = at::zeros({std::ssize(some), format_.size()}, at::kFloat);
      std::vector<Model> own;
      for (const Model& model : some) {
        format_.Archive(state, values.data_ptr<float>() + own.size() * format_.size());
        if (model->worker == rank_) own.push_back(model);
      }
      if (!own.empty())
        RETURN_IF_ERROR(
            program_.Fill(own, context_.device.Upload(values.narrow(0, 0, std::ssize(own)))));
    }
    // Nodes may share a model, and now be on different workers.
    for (Node& node : nodes_) {
      if (!node.model) return absl::DataLossError("a node has no model in the checkpoint");
      node.model = program_.Fetch(node.model, node.worker);
    }
    return absl::OkStatus();
  }

  int64_t RowsInTransit() const { return CeilDiv(int64_t{4} << 20, format_.bytes()); }

  // Hands each of `models` in turn to rank 0's `use`, as a row in host memory.
  absl::Status Gather(absl::Span<const Model> models, absl::FunctionRef<void(float*)> use) {
    constexpr int kBatchesInTransit = 16;
    int64_t batches = 0;
    for (int64_t first = 0; first < std::ssize(models); first += RowsInTransit()) {
      std::vector<Model> copies;
      for (const Model& model : models.subspan(first, RowsInTransit()))
        copies.push_back(program_.Fetch(model, 0));
      RETURN_IF_ERROR(program_.Run());
      if (++batches % kBatchesInTransit == 0)
        RETURN_IF_ERROR(Barrier(context_.collective, context_.device));
      if (rank_ != 0) continue;
      std::vector<int32_t> rows(copies.size());
      std::ranges::transform(copies, rows.begin(), [](const Model& copy) { return copy->row; });
      const at::Tensor host = context_.device.Download(rows_->Read(rows)).Wait();
      for (int64_t i = 0; i < host.size(0); ++i) use(host.data_ptr<float>() + i * format_.size());
    }
    return absl::OkStatus();
  }

  // Leaves the models of all nodes in rank 0's `weights`.
  absl::Status GatherNodes(Weights& weights) {
    for (int i = 0; rank_ == 0 && i < job_.model.state_size(); ++i) {
      if (format_.layout().places()[i].is_integer()) continue;
      weights[i].floats.reserve(ElementCount(job_.model.state(i).shape()) * nodes_.size());
    }
    std::vector<Model> models(nodes_.size());
    std::ranges::transform(nodes_, models.begin(), &Node::model);
    return Gather(models, [&](float* row) { format_.Unpack(row, weights); });
  }

  // Models travel as they lie in memory, so all engines must lay them out alike. This is also the
  // first call on the collective, which every rank must make.
  absl::Status CompareLayouts() {
    if (std::exchange(compared_, true)) return absl::OkStatus();
    absl::crc32c_t checksum{0};
    for (const TensorPlace& place : format_.layout().places())
      checksum = absl::ExtendCrc32c(checksum, BytesOf<int32_t>(place.Offsets()));
    ASSIGN_OR_RETURN(const std::vector<int64_t> all, GatherAll(context_.collective, context_.device,
                                                               {static_cast<uint32_t>(checksum)}));
    if (std::ranges::min(all) == std::ranges::max(all)) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "the workers' engines lay the model out differently. Use workers with one kind of device");
  }

  const Context context_;
  const Job& job_;
  const int rank_;
  const RowFormat format_;
  const RowContext row_context_;
  const std::unique_ptr<ModelRows> rows_;
  // Before all that holds models.
  Program program_;
  Merger merger_;
  Evaluator evaluator_;
  Topology graph_;
  std::vector<Node> nodes_;
  PostOffice post_;
  std::unique_ptr<Protocol> protocol_;
  bool compared_ = false;
};

}  // namespace

int64_t GossipWorker::WantedBytes(const pb::Command::Start& start, const Job& job) {
  const int64_t threads =
      std::accumulate(start.threads().begin(), start.threads().end(), int64_t{0});
  const int64_t nodes = CeilDiv(job.store.clients() * start.threads(start.rank()), threads);
  const int64_t row_bytes = RowFormat::SizeOf(StateLayout(job.model)) * int64_t{sizeof(float)};
  return (kRowsPerNode * nodes + 1) * row_bytes;
}

absl::StatusOr<std::unique_ptr<GossipWorker>> GossipWorker::Make(const Context& context,
                                                                 PlannedEngine& engine,
                                                                 const Weights& start,
                                                                 const BlobStore& blobs) {
  const Job& job = context.job;
  pb::EngineInfo& info = engine.info;
  ASSIGN_OR_RETURN(Surroundings surroundings, LoadSetting(context.start, job.store, blobs));
  AdviseOnGossip(job, surroundings.graph, info);

  const int64_t nodes = std::ranges::count(surroundings.workers, context.collective.rank());
  const int64_t row_bytes = RowFormat::SizeOf(engine.engine->layout()) * int64_t{sizeof(float)};
  const int64_t device_rows = engine.kept_bytes / row_bytes;
  const int64_t host_bytes = std::max<int64_t>(nodes - device_rows, 0) * row_bytes;
  if (const int64_t free = FreeMemoryBytes(); host_bytes > free) {
    return BadInput("out of memory: the models of a worker's ", nodes, " nodes need ",
                    BytesText(host_bytes), " of the host's memory, and ", BytesText(free),
                    " is free. Use fewer nodes or more machines");
  }
  info.set_memory_bytes(info.memory_bytes() + (engine.stacked ? engine.kept_bytes : host_bytes));
  if (engine.stacked && device_rows < 2 * nodes) {
    info.add_notes(
        absl::StrCat("the device has room for ", device_rows, " models, for ", nodes,
                     " nodes and their messages, so the rest are paged from host memory"));
  }
  auto worker = std::make_unique<Worker>(context, engine, std::move(surroundings), device_rows);
  if (context.start.submission().options().dry_run() || !context.start.state_pieces().empty())
    return worker;
  RETURN_IF_ERROR(job.experiment.gossip().start() == pb::Gossip::own ? worker->StartApart()
                                                                     : worker->StartFrom(start));
  return worker;
}

}  // namespace fedflock
