#pragma once

#include <string>

#include "common/files.h"
#include "common/status.h"
#include "coordinator/import/formats/columns.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

enum class Format : uint8_t { kNpz, kIdx, kCsv };

struct SourceFile {
  fs::path path;
  // What the decompressed contents must hash to. Empty for a user's own file.
  std::string sha256;
};

// Decompresses `file` if it is gzipped, as `Gunzipped` does, and checks it against `sha256`.
absl::StatusOr<std::string_view> VerifiedContents(std::string_view file, std::string_view sha256,
                                                  std::string& storage);

// The open files of one set of examples. A new format needs a value above, a signature in `Open`
// and a reader in `Read`.
class Source {
 public:
  // Tells the format from the contents. `labels` is for IDX, where it may be left empty;
  // `labels_key` is the experiment's key for it.
  static absl::StatusOr<Source> Open(SourceFile file, SourceFile labels,
                                     std::string_view labels_key);

  Format format() const { return format_; }
  const fs::path& path() const { return file_.path; }
  // The file that holds the labels.
  const fs::path& labels_path() const { return labels_.path.empty() ? path() : labels_.path; }

  // Differs wherever the result of `Read` could, options aside.
  std::string Fingerprint() const;
  absl::StatusOr<Examples> Read(const TableOptions& options) const;

 private:
  absl::Status OpenLabels(std::string_view key);
  absl::StatusOr<Examples> ReadIdx(std::string_view images) const;

  Format format_ = Format::kCsv;
  SourceFile file_;
  SourceFile labels_;
  MappedFile mapped_file_;
  MappedFile mapped_labels_;
};

}  // namespace fedflock
