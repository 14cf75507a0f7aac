#pragma once

#include <string>

#include "common/data/store.h"
#include "proto/messages.pb.h"

// What `check` and `data inspect` print.
namespace fedflock {

std::string DescribeData(const Store& store);
std::string DescribeDataAsJson(const Store& store);
std::string DescribePlan(const pb::ModelGraph& model, const pb::EngineInfo& engine);

}  // namespace fedflock
