#pragma once

#include <string>

#include "common/data/store.h"
#include "coordinator/import/import.h"
#include "proto/messages.pb.h"

// What `check` and `data inspect` print.
namespace fedflock {

// The sizes, and the kind of labels.
std::string DescribeData(const Store& store);
// The same, and how rows and labels are spread over the clients. `store` is that of `data`.
std::string InspectData(const ImportedData& data, const Store& store);
std::string InspectDataAsJson(const pb::Experiment& experiment, const ImportedData& data,
                              const Store& store);

std::string DescribePlan(const pb::ModelGraph& model, const pb::EngineInfo& engine);

}  // namespace fedflock
