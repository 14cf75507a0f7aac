#pragma once

#include <algorithm>
#include <cstdint>

#include "common/random.h"
#include "proto/gossip.pb.h"

// The strategies of a token account, for a node with `balance` tokens.
namespace fedflock {

// The chance that it sends at its timeout.
inline double ProactiveChance(const pb::Tokens& tokens, int64_t balance) {
  switch (tokens.kind_case()) {
    case pb::Tokens::kReactive:
      return 0;
    case pb::Tokens::kSimple:
      return balance >= tokens.simple().capacity() ? 1 : 0;
    case pb::Tokens::kGeneralised:
      return balance >= tokens.generalised().capacity() ? 1 : 0;
    case pb::Tokens::kRandomised: {
      const int64_t none = tokens.randomised().spread() - 1;
      return static_cast<double>(balance - none) /
             static_cast<double>(tokens.randomised().capacity() - none);
    }
    default:
      return 1;
  }
}

// How many messages it sends on receiving one of some `utility`. `draw` is uniform in (0, 1).
inline int64_t Reactions(const pb::Tokens& tokens, int64_t balance, double utility, double draw) {
  switch (tokens.kind_case()) {
    case pb::Tokens::kReactive:
      return static_cast<int64_t>(utility * static_cast<double>(tokens.reactive().k()));
    case pb::Tokens::kSimple:
      return balance > 0 ? 1 : 0;
    case pb::Tokens::kGeneralised: {
      const int64_t spread = tokens.generalised().spread();
      return (spread - 1 + balance) / (utility > 0 ? spread : 2 * spread);
    }
    case pb::Tokens::kRandomised: {
      const int64_t spread = tokens.randomised().spread();
      const double fraction = static_cast<double>(balance % spread) / static_cast<double>(spread);
      return utility > 0 ? balance / spread + (draw < fraction ? 1 : 0) : 0;
    }
    default:
      return 0;
  }
}

}  // namespace fedflock
