#include "coordinator/import/readers.h"

#include <deque>
#include <system_error>

#include "coordinator/import/formats/cifar.h"
#include "coordinator/import/formats/decompress.h"
#include "coordinator/import/formats/file_clients.h"
#include "coordinator/import/formats/hdf5_file.h"
#include "coordinator/import/formats/idx.h"
#include "coordinator/import/formats/image_folder.h"
#include "coordinator/import/formats/leaf.h"
#include "coordinator/import/formats/npz.h"
#include "coordinator/import/formats/ratings.h"
#include "coordinator/import/formats/relabel.h"
#include "coordinator/import/formats/sqlite_file.h"
#include "coordinator/import/formats/svmlight.h"
#include "coordinator/import/formats/tables.h"

namespace fedflock {
namespace {

int64_t SizeOf(const fs::path& path) {
  std::error_code gone;
  return std::max<int64_t>(0, static_cast<int64_t>(fs::file_size(path, gone)));
}

int64_t SizeOf(const Source& source) {
  int64_t bytes = 0;
  for (const SourceFile& file : source.files) bytes += SizeOf(file.path);
  return bytes;
}

absl::StatusOr<std::unique_ptr<ByteStream>> StreamContents(const fs::path& path, Meter& meter) {
  ASSIGN_OR_RETURN(auto file, StreamFile(path, [&meter](int64_t bytes) { meter.Advance(bytes); }));
  return Decompressed(std::move(file));
}

// A file's decompressed contents, for a reader that needs all at once.
class WholeFile {
 public:
  absl::StatusOr<std::string_view> Load(const SourceFile& file) {
    ASSIGN_OR_RETURN(mapped_, MappedFile::Open(file.path));
    return VerifiedContents(mapped_.bytes(), file.sha256, storage_);
  }

 private:
  MappedFile mapped_;
  std::string storage_;
};

absl::Status ReadIdx(std::string_view images, const SourceFile& labels, RowWriter& rows) {
  ASSIGN_OR_RETURN(RawArray x, ParseIdx(images));
  if (x.shape.size() == 1) {
    return BadInput("expected images, found the shape ", ShapeText(x.shape), " of labels");
  }
  // Grey images get their one channel.
  if (x.shape.size() == 3) x.shape.insert(x.shape.begin() + 1, 1);
  ASSIGN_OR_RETURN(Examples examples, FeaturesFrom(x));

  const std::string name = labels.path;
  WholeFile whole;
  ASSIGN_OR_RETURN(const std::string_view bytes, Prefixed(name, whole.Load(labels)));
  ASSIGN_OR_RETURN(const RawArray y, Prefixed(name, ParseIdx(bytes)));
  ASSIGN_OR_RETURN(examples.y, Prefixed(name, TargetsFrom(y, x.shape[0])));
  return rows.Add(examples);
}

// One pass over the files of a source.
class SourceReader {
 public:
  SourceReader(const Source& source, const TableOptions& options, const BlobStore& blobs,
               Reading& reading, TableRecord& record)
      : source_(source), options_(options), blobs_(blobs), reading_(reading), record_(record) {}

  absl::Status Read() {
    if (source_.format == Format::kTable) return ReadAsOneTable();
    std::vector<fs::path> paths;
    paths.reserve(source_.files.size());
    for (const SourceFile& file : source_.files) paths.push_back(file.path);
    if (source_.format == Format::kImage) return ReadImageFolder(source_.folder, paths, reading_);
    if (source_.format == Format::kSvmlight) RETURN_IF_ERROR(FindSvmlightColumns());
    const std::vector<std::string> clients = ClientsOfFiles({paths.begin(), paths.end()});
    RowWriter& rows = reading_.rows;
    for (size_t index = 0; index < clients.size(); ++index) {
      RETURN_IF_ERROR(Prefixed(source_.files[index].path.string(), ReadFile(index)));
      if (clients.size() > 1 && rows.owned_rows() < rows.rows()) {
        RETURN_IF_ERROR(rows.EndClient(clients[index]));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadAsOneTable() {
    std::deque<WholeFile> wholes;
    std::vector<TableFile> files;
    for (const SourceFile& file : source_.files) {
      TableFile& table = files.emplace_back(file.path);
      ASSIGN_OR_RETURN(table.contents, Prefixed(table.name, wholes.emplace_back().Load(file)));
    }
    if (options_.ratings && files.size() > 1) {
      return BadInput(source_.Name(), ": expected one file of ratings, found ", files.size());
    }
    if (reading_.keys.has_text() && !options_.ratings) {
      ASSIGN_OR_RETURN(record_.columns, ReadTextTables(files, options_, reading_));
      return absl::OkStatus();
    }
    absl::StatusOr<Examples> examples =
        options_.ratings ? Prefixed(files[0].name, ReadRatings(files[0].contents, options_))
                         : ReadTables(files, options_);
    if (!examples.ok()) {
      if (!files[0].name.ends_with(".txt") || options_.ratings) return examples.status();
      return BadInput(examples.status().message(), ". If this is no table but text, set data.text");
    }
    record_.columns = std::move(examples->columns);
    record_.item_ids = std::move(examples->item_ids);
    return reading_.rows.Add(*examples);
  }

  absl::Status FindSvmlightColumns() {
    SvmlightExtent extent;
    reading_.meter.Set(0, 2 * SizeOf(source_));
    for (const SourceFile& file : source_.files) {
      ASSIGN_OR_RETURN(const auto stream, StreamContents(file.path, reading_.meter));
      RETURN_IF_ERROR(Prefixed(file.path.string(), MeasureSvmlight(*stream, extent)));
    }
    ASSIGN_OR_RETURN(svmlight_, Prefixed(source_.Name(), ChooseSvmlightColumns(extent, reading_)));
    record_.precedent.first_index = svmlight_.first_index;
    return absl::OkStatus();
  }

  absl::Status ReadFile(size_t index) {
    const SourceFile& file = source_.files[index];
    switch (source_.format) {
      case Format::kHdf5:
      case Format::kSqlite:
        return ReadByPath(file.path);
      case Format::kLeaf:
      case Format::kSvmlight:
      case Format::kText:
        return ReadAsStream(file.path);
      default:
        return ReadAsWhole(index);
    }
  }

  absl::Status ReadAsWhole(size_t index) {
    WholeFile whole;
    ASSIGN_OR_RETURN(const std::string_view bytes, whole.Load(source_.files[index]));
    reading_.meter.Advance(SizeOf(source_.files[index].path));
    if (source_.format == Format::kNpz) return ReadNpz(bytes, reading_);
    if (source_.format == Format::kIdx) return ReadIdx(bytes, source_.labels[index], reading_.rows);
    return ReadCifar(bytes, reading_.keys.label(), reading_.rows);
  }

  absl::Status ReadAsStream(const fs::path& path) {
    ASSIGN_OR_RETURN(const auto stream, StreamContents(path, reading_.meter));
    if (source_.format == Format::kLeaf) return ReadLeaf(*stream, reading_);
    if (source_.format == Format::kSvmlight) return ReadSvmlight(*stream, svmlight_, reading_.rows);
    return ReadPlainText(*stream, reading_.text, reading_.rows);
  }

  // These libraries seek, so a compressed file is first written out.
  absl::Status ReadByPath(fs::path path) {
    ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(path));
    std::unique_ptr<ScratchFile> plain;
    if (IsCompressed(mapped.bytes())) {
      // Among the blobs, what a killed process leaves is trimmed with them.
      ASSIGN_OR_RETURN(plain, ScratchFile::Create(blobs_.folder()));
      ASSIGN_OR_RETURN(const auto stream, StreamContents(path, reading_.meter));
      RETURN_IF_ERROR(
          stream->ForEachPiece([&](std::string_view piece) { return plain->Append(piece); }));
      path = plain->path();
      reading_.meter.Set(0, SizeOf(path));
    }
    if (source_.format == Format::kHdf5) return ReadHdf5(path, reading_);
    ASSIGN_OR_RETURN(record_.splits,
                     ReadSqlite(path, source_.split, "data." + source_.role + "_split", reading_));
    return absl::OkStatus();
  }

  const Source& source_;
  const TableOptions& options_;
  const BlobStore& blobs_;
  Reading& reading_;
  TableRecord& record_;
  SvmlightColumns svmlight_;
};

// The vocabulary of training files, where the tokens are words.
absl::StatusOr<std::vector<std::string>> FindWords(const Source& source,
                                                   const TableOptions& options,
                                                   const BlobStore& blobs) {
  const pb::Text::Words& keys = options.keys->text().words();
  Meter meter("counting the words of " + source.Name(), SizeOf(source));
  if (!keys.vocabulary_file().empty()) {
    ASSIGN_OR_RETURN(const auto file, StreamContents(keys.vocabulary_file(), meter));
    return Prefixed(keys.vocabulary_file(), ReadWordList(*file, keys.vocabulary()));
  }
  ASSIGN_OR_RETURN(TextEncoder counter, TextEncoder::Create(options.keys->text(), std::nullopt));
  Reading reading{*options.keys, nullptr, RowWriter(blobs.folder()), std::move(counter), meter};
  TableRecord unused;
  RETURN_IF_ERROR(SourceReader(source, options, blobs, reading, unused).Read());
  return reading.text.CommonestWords(keys.vocabulary());
}

}  // namespace

absl::StatusOr<TableRecord> ReadSource(const Source& source, const TableOptions& options,
                                       const Precedent* training, const BlobStore& blobs) {
  const pb::Data& keys = *options.keys;
  TableRecord record;
  if (training == nullptr && keys.text().has_words()) {
    ASSIGN_OR_RETURN(record.precedent.words, FindWords(source, options, blobs));
  }
  const Precedent& rule = training == nullptr ? record.precedent : *training;
  ASSIGN_OR_RETURN(TextEncoder encoder, TextEncoder::Create(keys.text(), rule.words));

  std::optional<Meter> meter(std::in_place, "reading " + source.Name(), SizeOf(source));
  Reading reading{keys, training, RowWriter(blobs.folder()), std::move(encoder), *meter};
  RETURN_IF_ERROR(SourceReader(source, options, blobs, reading, record).Read());

  // A table's reader has numbered its labels.
  Relabelling labels;
  if (source.format != Format::kTable) {
    ASSIGN_OR_RETURN(labels,
                     Prefixed(source.LabelsName(), Relabelling::Create(reading, record.precedent)));
  }
  meter.emplace("storing " + source.Name(), 0);
  const auto relabel = [&](absl::Span<float> targets) { return labels.Apply(targets); };
  ASSIGN_OR_RETURN(RowWriter::Written written,
                   Prefixed(source.Name(), reading.rows.Commit(relabel, blobs, *meter)));
  record.hash = std::move(written.hash);
  record.client_ids = std::move(written.client_ids);
  record.divisor = reading.rows.divisor();
  record.has_missing = reading.rows.has_missing();
  record.vocabulary = reading.text.vocabulary();
  record.shortened_texts = reading.text.shortened();
  record.precedent.shape = reading.rows.example_shape();
  return record;
}

}  // namespace fedflock
