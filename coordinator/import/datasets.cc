#include "coordinator/import/datasets.h"

#include <cstdlib>
#include <system_error>

#include "common/spelling.h"
#include "coordinator/import/download.h"

namespace fedflock {
namespace {

constexpr std::array<std::string_view, 4> kFileNames = {
    "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte"};

constexpr Dataset kDatasets[] = {
    {"mnist",
     "https://storage.googleapis.com/cvdf-datasets/mnist/",
     {"ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
      "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
      "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
      "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}},
    {"fashion-mnist",
     "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
     {"c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
      "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
      "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
      "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}}};

// The largest file has 26 MB.
constexpr int64_t kMaxDownloadBytes = 64 << 20;

absl::Status DownloadTo(const std::string& url, std::string_view sha256, const fs::path& path) {
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  ASSIGN_OR_RETURN(const std::string file, Download(url, kMaxDownloadBytes));
  std::string storage;
  RETURN_IF_ERROR(VerifiedContents(file, sha256, storage).status());
  return WriteFileAtomically(path, file);
}

absl::StatusOr<SourceFile> FetchFile(const Dataset& dataset, size_t index,
                                     const fs::path& downloads) {
  const std::string plain(kFileNames.at(index));
  const std::string gzipped = plain + ".gz";
  const std::string sha256(dataset.sha256.at(index));
  const fs::path own = absl::NullSafeStringView(std::getenv("FEDFLOCK_DATASETS"));
  for (const fs::path& root : {own, fs::path("/usr/share/datasets"), downloads}) {
    for (const std::string& name : {gzipped, plain}) {
      const fs::path path = root / dataset.name / name;
      std::error_code unreadable;
      if (!root.empty() && fs::exists(path, unreadable)) return SourceFile{path, sha256};
    }
  }
  const fs::path folder = downloads / dataset.name;
  const std::string url = absl::StrCat(dataset.url, gzipped);
  if (const absl::Status status = DownloadTo(url, sha256, folder / gzipped); !status.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot download ", url, ": ", status.message(), ". To do it by hand, put ",
                     absl::StrJoin(kFileNames, ".gz, "), ".gz in ", folder.string()));
  }
  return SourceFile{folder / gzipped, sha256};
}

}  // namespace

absl::StatusOr<Dataset> FindDataset(std::string_view name) {
  std::vector<std::string> names;
  for (const Dataset& dataset : kDatasets) {
    if (dataset.name == name) return dataset;
    names.emplace_back(dataset.name);
  }
  return BadInput("no data set is named ", Quoted(name), "; ", SuggestName(name, names));
}

absl::StatusOr<DatasetFiles> FetchDataset(const Dataset& dataset, const fs::path& downloads) {
  DatasetFiles files;
  size_t index = 0;
  for (SourceFile* file : {&files.train, &files.train_labels, &files.test, &files.test_labels}) {
    ASSIGN_OR_RETURN(*file, FetchFile(dataset, index++, downloads));
  }
  return files;
}

}  // namespace fedflock
