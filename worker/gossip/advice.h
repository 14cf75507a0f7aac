#pragma once

#include "common/gossip/topology.h"
#include "proto/messages.pb.h"
#include "worker/engine/job.h"

namespace fedflock {

// Describes the graph in `info`, and notes the settings that do not do what they seem to.
void AdviseOnGossip(const Job& job, const Topology& graph, pb::EngineInfo& info);

}  // namespace fedflock
