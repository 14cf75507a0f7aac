#include "coordinator/import/formats/gzip.h"

#include <arrow/buffer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/memory.h>
#include <arrow/util/compression.h>

#include "absl/strings/ascii.h"

namespace fedflock {
namespace {

// This uses Arrow because libarchive's gzip filter does not verify the checksum.
arrow::Status Inflate(std::string_view file, int64_t enough, std::string& contents) {
  constexpr int64_t kChunkBytes = 1 << 16;
  ARROW_ASSIGN_OR_RAISE(const auto codec, arrow::util::Codec::Create(arrow::Compression::GZIP));
  const auto raw = std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(file));
  ARROW_ASSIGN_OR_RAISE(const auto stream,
                        arrow::io::CompressedInputStream::Make(codec.get(), raw));
  contents.clear();
  while (std::ssize(contents) < enough) {
    ARROW_ASSIGN_OR_RAISE(const auto chunk, stream->Read(kChunkBytes));
    if (chunk->size() == 0) break;
    contents.append(std::string_view(*chunk));
  }
  return arrow::Status::OK();
}

}  // namespace

absl::StatusOr<std::string_view> Gunzipped(std::string_view file, std::string& storage,
                                           int64_t enough) {
  if (!file.starts_with("\x1f\x8b")) return file;
  if (const arrow::Status status = Inflate(file, std::min(enough, kMaxBytes + 1), storage);
      !status.ok()) {
    return BadInput("the gzip data is cut off or damaged: ",
                    absl::StripAsciiWhitespace(status.message()));
  }
  if (std::ssize(storage) > kMaxBytes) {
    return BadInput("expected at most ", kMaxBytes >> 30, " GiB after decompression, found more");
  }
  return storage;
}

}  // namespace fedflock
