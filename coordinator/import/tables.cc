#include "coordinator/import/tables.h"

#include <set>
#include <system_error>

#include "absl/strings/strip.h"
#include "coordinator/import/data_keys.h"
#include "coordinator/import/datasets.h"
#include "coordinator/import/folders.h"

namespace fedflock {
namespace {

using Paths = google::protobuf::RepeatedPtrField<std::string>;

struct Sources {
  Source train;
  std::optional<Source> test;
};

std::string TrainSplit(const pb::Data& data) {
  return data.train_split().empty() ? "train" : data.train_split();
}

// `all_train` goes with `all_test`.
std::string TestSplit(const pb::Data& data) {
  if (!data.test_split().empty()) return data.test_split();
  std::string_view start = data.train_split();
  return absl::ConsumeSuffix(&start, "train") ? absl::StrCat(start, "test") : "test";
}

// Whether a test split beside the training split is to be used.
bool WantsOwnTestSplit(const pb::Data& data) {
  return data.name().empty() && data.test().empty() &&
         (data.test_fraction() == 0 || !data.test_split().empty());
}

void AddListing(const Listing& listing, Source& source) {
  source.folder = source.files.empty() ? listing.folder : fs::path();
  for (const fs::path& file : listing.files) source.files.push_back({file});
}

// Adds a file, or the files of a folder. Returns whether those are one split of it.
absl::StatusOr<bool> AddPath(const fs::path& path, Source& source) {
  if (std::error_code absent; !fs::is_directory(path, absent)) {
    AddListing({.files = {path}}, source);
    return false;
  }
  ASSIGN_OR_RETURN(std::optional<Listing> listing, ListSplit(path, source.split));
  const bool is_split = listing.has_value();
  if (!is_split) {
    ASSIGN_OR_RETURN(listing, ListFolder(path));
  }
  AddListing(*listing, source);
  return is_split;
}

absl::Status MissingSplit(std::string_view path, std::string_view role, std::string_view split) {
  return BadInput(path, ": expected the split ", Quoted(split), " of data.", role,
                  "_split, found no folder, file or SQLite rows of that name");
}

// Completes `source` from the paths in its key. Returns whether they are one folder of splits.
absl::StatusOr<bool> Locate(const Paths& paths, const std::string& labels, bool needs_split,
                            const pb::Data& data, Source& source) {
  bool all_splits = true;
  std::set<fs::path> seen;
  for (const std::string& path : paths) {
    if (!seen.insert(fs::path(path).lexically_normal()).second) {
      return BadInput("data.", source.role, ": expected each file once, found ", path, " again");
    }
    ASSIGN_OR_RETURN(const bool is_split, AddPath(path, source));
    all_splits &= is_split;
  }
  if (!labels.empty()) source.labels = {{labels}};
  const absl::Status recognized = source.Recognize(data);
  // A folder that lacks the split has its other files looked at, which says little.
  if (source.folder.empty()) RETURN_IF_ERROR(recognized);
  if (needs_split && !all_splits && source.format != Format::kSqlite) {
    return MissingSplit(paths[0], source.role, source.split);
  }
  RETURN_IF_ERROR(recognized);
  return all_splits && paths.size() == 1;
}

absl::StatusOr<Sources> OpenOwnFiles(const pb::Data& data) {
  Sources sources{.train = {.role = "train", .split = TrainSplit(data)}};
  ASSIGN_OR_RETURN(const bool has_splits, Locate(data.train(), data.train_labels(),
                                                 !data.train_split().empty(), data, sources.train));
  Source test{.role = "test", .split = TestSplit(data)};
  if (!data.test().empty()) {
    RETURN_IF_ERROR(
        Locate(data.test(), data.test_labels(), !data.test_split().empty(), data, test).status());
    sources.test = std::move(test);
  } else if (has_splits && WantsOwnTestSplit(data) && test.split != sources.train.split) {
    ASSIGN_OR_RETURN(const std::optional<Listing> listing, ListSplit(data.train(0), test.split));
    if (!listing) return sources;
    AddListing(*listing, test);
    RETURN_IF_ERROR(test.Recognize(data));
    sources.test = std::move(test);
  }
  return sources;
}

absl::StatusOr<Sources> OpenDataset(const pb::Data& data, const BlobStore& blobs) {
  if (!data.train_split().empty() || !data.test_split().empty()) {
    return BadInput("data.", data.train_split().empty() ? "test" : "train",
                    "_split applies only with `train`, and `name` brings its own files");
  }
  ASSIGN_OR_RETURN(const Dataset dataset, Prefixed("data.name", FindDataset(data.name())));
  ASSIGN_OR_RETURN(const DatasetFiles files, FetchDataset(dataset, blobs.root() / "datasets"));
  Sources sources{.train = {.role = "train", .files = files.train, .labels = files.train_labels}};
  RETURN_IF_ERROR(sources.train.Recognize(data));
  if (!files.test.empty()) {
    sources.test = {.role = "test", .files = files.test, .labels = files.test_labels};
    RETURN_IF_ERROR(sources.test->Recognize(data));
  }
  return sources;
}

// Refuses keys that the readers would pass over.
absl::Status CheckKeysApply(const pb::Data& data, const Sources& sources) {
  const Format train = sources.train.format;
  const Format test = sources.test ? sources.test->format : train;
  if (data.holds() == pb::Data::ratings && (train != Format::kTable || test != Format::kTable)) {
    const Source& other = train == Format::kTable ? *sources.test : sources.train;
    return BadInput(other.Name(), ": expected a table of text for `holds: ratings`, found ",
                    FormatName(other.format));
  }
  const auto has = [&](Format format) { return train == format || test == format; };
  const bool has_names =
      has(Format::kTable) || has(Format::kNpz) || has(Format::kHdf5) || has(Format::kSqlite);
  const std::pair<std::string_view, bool> keys[] = {
      {"label", !data.label().empty() && !has_names && !has(Format::kCifar)},
      {"client", !data.client().empty() && !has_names},
      {"partition: `column`", data.partition().has_column() && !has_names},
      {"features", !data.features().empty() && !has_names && !has(Format::kLeaf)},
      {"images.size",
       !data.images().size().empty() && !has(Format::kTable) && !has(Format::kImage)}};
  for (const auto& [key, is_idle] : keys) {
    if (is_idle) {
      return BadInput(sources.train.Name(), ": data.", key, " does not apply to ",
                      FormatName(train), ". Remove it");
    }
  }
  return absl::OkStatus();
}

// Where arrays go with a table, the keys that name columns are the table's.
pb::Data KeysFor(const Source& source, const Sources& sources, pb::Data data) {
  const bool any_table = sources.train.format == Format::kTable ||
                         (sources.test && sources.test->format == Format::kTable);
  if (data.partition().has_column()) data.set_client(data.partition().column().name());
  if (any_table && source.format != Format::kTable) {
    data.clear_label();
    data.clear_client();
    data.clear_features();
  }
  return data;
}

}  // namespace

absl::StatusOr<Tables> LoadTables(const pb::Data& data, const BlobStore& blobs) {
  ASSIGN_OR_RETURN(Sources sources,
                   data.name().empty() ? OpenOwnFiles(data) : OpenDataset(data, blobs));
  RETURN_IF_ERROR(CheckKeysApply(data, sources));
  const bool by_column = data.partition().has_column();
  TableOptions options{.label = data.label(),
                       .client = by_column ? data.partition().column().name() : data.client(),
                       .ratings = data.holds() == pb::Data::ratings};
  Tables tables;
  const auto load = [&](const Source& source,
                        const Precedent* training) -> absl::StatusOr<Tables::Named> {
    const pb::Data keys = KeysFor(source, sources, data);
    options.keys = &keys;
    ASSIGN_OR_RETURN(CachedTable cached, LoadTable(source, options, training, blobs));
    if (cached.shortened_texts > 0) {
      absl::StrAppend(&tables.warnings, "warning: ", source.Name(), ": ", cached.shortened_texts,
                      " texts are longer than data.text.length, and lose their ends\n");
    }
    return Tables::Named{std::move(cached), source.Name(), source.LabelsName()};
  };
  ASSIGN_OR_RETURN(tables.train, load(sources.train, nullptr));
  const CachedTable& train = tables.train.cached;

  // Only reading a database tells which splits it has.
  const std::string split = TestSplit(data);
  if (!sources.test && WantsOwnTestSplit(data) && split != sources.train.split &&
      std::ranges::contains(train.splits, split)) {
    sources.test = sources.train;
    sources.test->role = "test";
    sources.test->split = split;
  }
  if (!sources.test) {
    if (data.test_split().empty()) return tables;
    if (split == sources.train.split) {
      return BadInput("data.test_split: expected another split than that of training, found ",
                      Quoted(split));
    }
    return MissingSplit(data.train(0), "test", split);
  }
  options.training = train.columns;
  options.training_items = train.item_ids;
  options.test_clients = LocalTestOf(data) == pb::Data::own && (!data.has_partition() || by_column);
  ASSIGN_OR_RETURN(tables.test, load(*sources.test, &train.precedent));
  return tables;
}

}  // namespace fedflock
