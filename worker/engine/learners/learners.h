#pragma once

#include <memory>

#include "worker/engine/network.h"

namespace fedflock {

// For a job whose model is a small learner. Its networks step in place by their own rule, one row
// at a time, whatever scale they are given.
NetworkSource SmallLearners(const Job& job);

std::unique_ptr<Network> MakeFactorisation(const Job& job, const StateLayout& layout);

}  // namespace fedflock
