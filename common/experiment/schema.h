#pragma once

#include <filesystem>
#include <string>

#include "common/experiment/settings.h"
#include "common/status.h"
#include "google/protobuf/message.h"

// The mapping between YAML and any message annotated with proto/schema.proto.
namespace fedflock {

// What a key holds when the file gives its `word`, such as `batch_size: full`.
inline constexpr int64_t kWord = -1;

// Fills `message` from `root`, checks every key and bound, and sets every default. Paths in the
// file are resolved against `folder`, and those of overrides against the working folder.
absl::Status ReadMessage(const Setting& root, const std::filesystem::path& folder,
                         google::protobuf::Message& message);

// YAML from which `ReadMessage` gives `message` back exactly.
std::string ToYaml(const google::protobuf::Message& message);

// The field that is set in a choice, or null where `message` is no choice or none is set.
const google::protobuf::FieldDescriptor* ChosenKind(const google::protobuf::Message& message);

}  // namespace fedflock
