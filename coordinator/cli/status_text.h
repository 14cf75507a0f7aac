#pragma once

#include <string>

#include "proto/runs.pb.h"

// What a coordinator says, for people and as lines of JSON.
namespace fedflock {

std::string RunsAsTable(const pb::ServiceStatus& status);
std::string ServiceAsJson(const pb::ServiceStatus& status);
std::string RunAsJson(const pb::RunStatus& status);
std::string EventAsJson(const pb::RunEvent& event);
std::string FilesAsJson(const std::string& folder, const std::vector<std::string>& names);

}  // namespace fedflock
