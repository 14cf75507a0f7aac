#include "coordinator/runs/resume.h"

#include <map>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "common/experiment/experiment.h"
#include "proto/schema.pb.h"

namespace fedflock {
namespace {

using Values = std::map<std::string, std::string>;

// Of the values themselves and not of their blobs, whose format may change between releases.
std::string Fingerprint(std::initializer_list<std::string_view> parts) {
  std::string text;
  for (const std::string_view part : parts)
    absl::StrAppend(&text,
                    absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(part)), absl::kZeroPad8));
  return text;
}

// That of a large table is kept in the cache, under the hash of the table's blob.
std::string FingerprintOf(const Table& table, const std::string& hash) {
  constexpr int64_t kWorthKeeping = int64_t{64} << 20;
  const auto compute = [&] { return Fingerprint({table.x.bytes, BytesOf(table.y)}); };
  if (table.bytes() < kWorthKeeping) return compute();
  const fs::path file = CacheFolder() / "fingerprints" / hash;
  if (const auto kept = MappedFile::Open(file);
      kept.ok() && kept->bytes().size() == Fingerprint({"", ""}).size())
    return std::string(kept->bytes());
  std::string fingerprint = compute();
  if (MakeFolder(file.parent_path()).ok()) WriteFileAtomically(file, fingerprint).IgnoreError();
  return fingerprint;
}

void HidePaths(google::protobuf::Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->options().GetExtension(pb::path)) {
      access.ClearField(&message, field);
      field->is_repeated() ? access.AddString(&message, field, "/a file")
                           : access.SetString(&message, field, "/a file");
    }
    if (field->message_type() != nullptr && !field->is_repeated())
      HidePaths(*access.MutableMessage(&message, field));
  }
}

// The keys that decide the result. Reading them again gives an earlier release's experiment the
// defaults of keys that are newer.
absl::StatusOr<Values> ValuesOf(pb::Experiment experiment) {
  experiment.clear_rounds();
  experiment.clear_checkpoint();
  HidePaths(experiment);
  ASSIGN_OR_RETURN(experiment, ParseExperiment(ToYaml(experiment), "the checkpoint's experiment"));
  ASSIGN_OR_RETURN(const Setting root,
                   ParseSettings(ToYaml(experiment), "the checkpoint's experiment"));
  Values values = FlatSettings(root);
  for (auto& [key, value] : values) {
    if (value == "/a file") value = "a file";
  }
  return values;
}

}  // namespace

pb::Checkpoint DescribeRun(const PlannedRun& run) {
  const Store& store = run.store;
  const pb::Submission& submission = run.submission;
  pb::Checkpoint checkpoint;
  *checkpoint.mutable_experiment() = submission.experiment();
  auto& inputs = *checkpoint.mutable_inputs();
  inputs["the training data"] = FingerprintOf(store.train(), submission.store().train());
  inputs["the test data"] = FingerprintOf(store.test(), submission.store().test()) +
                            Fingerprint({BytesOf(store.test_rows())});
  inputs["the division among clients"] =
      Fingerprint({BytesOf(store.client_offsets()), BytesOf(store.train_rows())});
  if (!store.validation_rows().empty())
    inputs["the validation set"] = Fingerprint({BytesOf(store.validation_rows())});
  if (submission.experiment().model().has_init()) inputs["model.init"] = submission.weights();
  if (submission.experiment().model().has_file())
    inputs["model.file"] = absl::StrCat(run.model_source, submission.weights());
  if (!submission.frozen_weights().empty())
    inputs["the frozen part of the model"] = submission.frozen_weights();
  if (!submission.method().empty()) inputs["the method"] = submission.method();
  if (!submission.graph().empty()) inputs["the graph"] = submission.graph();
  if (!submission.churn_trace().empty()) inputs["the churn trace"] = submission.churn_trace();
  if (!submission.device_speeds().empty())
    inputs["a file of the devices' speeds"] = submission.device_speeds();
  return checkpoint;
}

absl::Status CheckResumable(const pb::Checkpoint& saved, const pb::Checkpoint& now) {
  ASSIGN_OR_RETURN(Values before, ValuesOf(saved.experiment()));
  ASSIGN_OR_RETURN(Values after, ValuesOf(now.experiment()));
  for (const auto& [key, value] : before) after.try_emplace(key, "unset");
  std::vector<std::string> changes;
  for (const auto& [key, value] : after) {
    const std::string& old = before.try_emplace(key, "unset").first->second;
    if (old != value) changes.push_back(absl::StrCat(key, " was ", old, " and is ", value));
  }
  // A changed key, such as the seed, explains any change in what is made from the files.
  const Values inputs =
      changes.empty() ? Values(saved.inputs().begin(), saved.inputs().end()) : Values();
  for (const auto& [name, fingerprint] : inputs) {
    const auto found = now.inputs().find(name);
    if (found == now.inputs().end() || found->second != fingerprint)
      changes.push_back(name + " has other contents");
  }
  if (now.experiment().rounds() < saved.experiment().rounds()) {
    changes.push_back(absl::StrCat("rounds was ", saved.experiment().rounds(), " and is ",
                                   now.experiment().rounds()));
  }
  if (changes.empty()) return absl::OkStatus();
  return BadInput("expected the same experiment, or one with more rounds, found changes: ",
                  absl::StrJoin(changes, "; "));
}

}  // namespace fedflock
