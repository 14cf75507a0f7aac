#include "coordinator/import/table_cache.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace fedflock {
namespace {

// Raise this whenever a reader gives another result for some file, or a record changes its form.
constexpr int kReaderVersion = 2;

// One line for each part. `ColumnName` leaves no line break in a name.
std::string ColumnLines(const Columns& columns) {
  std::string text = absl::StrCat(columns.label, "\n", columns.client);
  for (const std::string& name : columns.names) absl::StrAppend(&text, "\n", name);
  return text;
}

// A record holds the blob's hash, and what is kept out of the blob so that equal examples give
// equal blobs whatever their format.
std::string RecordText(std::string_view hash, const Examples& examples) {
  return absl::StrCat(hash, "\n", examples.divisor, "\n", ColumnLines(examples.columns));
}

fs::path RecordPath(const Source& source, const TableOptions& options, const BlobStore& blobs) {
  std::string key = absl::StrCat(kReaderVersion, "\n", source.Fingerprint());
  if (source.format() == Format::kCsv) {
    absl::StrAppend(&key, Sha256Hex(options.label), Sha256Hex(options.client),
                    ColumnLines(options.training));
  }
  return blobs.root() / "imports" / Sha256Hex(key);
}

absl::StatusOr<CachedTable> OpenRecord(std::string_view text, const BlobStore& blobs) {
  constexpr size_t kFirstName = 4;
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  CachedTable cached{.hash = lines[0]};
  if (lines.size() < kFirstName || !absl::SimpleAtoi(lines[1], &cached.divisor) ||
      !absl::SimpleAtoi(lines[2], &cached.columns.label) ||
      !absl::SimpleAtoi(lines[3], &cached.columns.client)) {
    return absl::DataLossError("the import record is damaged");
  }
  cached.columns.names.assign(lines.begin() + kFirstName, lines.end());
  if (!blobs.Contains(cached.hash)) return absl::NotFoundError("the table is gone or was damaged");
  ASSIGN_OR_RETURN(cached.blob, blobs.Map(cached.hash));
  ASSIGN_OR_RETURN(const TensorFile file,
                   Prefixed(absl::StrCat("blob ", cached.hash, " in ", blobs.root().string()),
                            ParseSafetensors(cached.blob.bytes())));
  ASSIGN_OR_RETURN(cached.table, Table::From(file));
  if (const auto clients = file.tensors.find("client"); clients != file.tensors.end()) {
    cached.clients = clients->second.As<int32_t>();
  }
  return cached;
}

absl::StatusOr<std::string> PutExamples(const Examples& examples, const BlobStore& blobs) {
  const int64_t rows = examples.shape[0];
  TensorFile file;
  file.tensors["x"] = std::visit(
      [&]<typename T>(const std::vector<T>& x) -> TensorView {
        return {std::is_same_v<T, float> ? DType::kF32 : DType::kU8, examples.shape, BytesOf<T>(x)};
      },
      examples.x);
  file.tensors["y"] = {
      DType::kF32, {rows, std::ssize(examples.y) / rows}, BytesOf<float>(examples.y)};
  if (!examples.clients.empty()) {
    file.tensors["client"] = {DType::kI32, {rows}, BytesOf<int32_t>(examples.clients)};
  }
  return PutTensors(file, blobs);
}

}  // namespace

absl::StatusOr<CachedTable> LoadTable(const Source& source, const TableOptions& options,
                                      const BlobStore& blobs) {
  const fs::path path = RecordPath(source, options, blobs);
  // A record that is damaged, or whose blob has been trimmed, counts as none.
  if (const auto record = MappedFile::Open(path); record.ok()) {
    if (auto cached = OpenRecord(record->bytes(), blobs); cached.ok()) return cached;
  }
  ASSIGN_OR_RETURN(const Examples examples, source.Read(options));
  ASSIGN_OR_RETURN(const std::string hash, PutExamples(examples, blobs));
  const std::string record = RecordText(hash, examples);
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  RETURN_IF_ERROR(WriteFileAtomically(path, record, PendingFile::kOwnerOnly));
  return OpenRecord(record, blobs);
}

}  // namespace fedflock
