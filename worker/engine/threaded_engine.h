#pragma once

#include <memory>

#include "worker/engine/engine.h"
#include "worker/engine/network.h"
#include "worker/thread_pool.h"

namespace fedflock {

// An engine in which each thread of `pool` trains one client at a time, alone, so that a client's
// result does not depend on the number of threads.
std::unique_ptr<Engine> MakeThreadedEngine(const Job& job, NetworkSource source,
                                           int64_t clients_in_flight, Device& device,
                                           ThreadPool& pool);

}  // namespace fedflock
