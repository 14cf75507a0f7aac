#include "worker/gossip/advice.h"

#include "common/experiment/experiment.h"
#include "common/gossip/generators.h"
#include "common/protocol.h"

namespace fedflock {

void AdviseOnGossip(const Job& job, const Topology& graph, pb::EngineInfo& info) {
  const pb::Gossip& gossip = job.experiment.gossip();
  info.set_graph_edges(graph.edges());
  info.set_graph_parts(graph.CountParts());
  if (info.graph_parts() > 1) {
    info.add_notes(absl::StrCat("the graph has ", info.graph_parts(), " parts",
                                ChangesByRound(gossip.topology())
                                    ? " in the first round"
                                    : ", between which no model can pass"));
  }
  if (graph.weighted() && !(MixesNeighbours(gossip) && gossip.mixing() == pb::Gossip::weighted)) {
    info.add_notes(
        "the graph's weights are unused: they are for `mixing: weighted` in `all_to_all` and "
        "`dsgd`");
  }
  const pb::Delay& delay = gossip.delay();
  if (gossip.protocol() == pb::Gossip::dsgd &&
      (!delay.has_constant() || delay.constant().ticks() > 0))
    info.add_notes("`dsgd` has no ticks, so `gossip.delay` is unused");
  if (gossip.tokens().has_reactive())
    info.add_notes("`reactive` nodes send only on receiving, so none ever starts");
  if (job.HasSmallLearner() && job.experiment.precision() != pb::Experiment::fp32)
    info.add_notes("a small learner computes in fp32");
  const pb::Client& client = job.experiment.client();
  if (job.HasSmallLearner() &&
      (client.optimizer().sgd().lr() != kDefaultClientLr || !client.lr_schedule().has_constant())) {
    info.add_notes(
        "a small learner has its rate under `model.name`, so `client.optimizer` and "
        "`client.lr_schedule` are unused");
  }
}

}  // namespace fedflock
