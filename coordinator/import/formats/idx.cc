#include "coordinator/import/formats/idx.h"

#include "absl/strings/str_replace.h"

namespace fedflock {
namespace {

// The header is two zero bytes, a type code and the rank, then each size as a big-endian word.
constexpr size_t kWordBytes = 4;

struct IdxType {
  char code;
  char kind;
  int64_t bytes;
};
constexpr IdxType kTypes[] = {{0x08, 'u', 1}, {0x09, 'i', 1}, {0x0b, 'i', 2},
                              {0x0c, 'i', 4}, {0x0d, 'f', 4}, {0x0e, 'f', 8}};

const IdxType* TypeOf(std::string_view head) {
  if (head.size() < kWordBytes || head[0] != 0 || head[1] != 0) return nullptr;
  const IdxType* type = std::ranges::find(kTypes, head[2], &IdxType::code);
  return type == std::end(kTypes) ? nullptr : type;
}

}  // namespace

bool IsIdx(std::string_view head) { return TypeOf(head) != nullptr; }

absl::StatusOr<RawArray> ParseIdx(std::string_view bytes) {
  const IdxType* type = TypeOf(bytes);
  if (type == nullptr) {
    return BadInput("expected an IDX header, found ",
                    bytes.empty() ? "an empty file" : Quoted(bytes.substr(0, kWordBytes)));
  }
  const size_t header_bytes = kWordBytes * (1 + static_cast<uint8_t>(bytes[3]));
  if (bytes.size() < header_bytes) {
    return BadInput("the data is cut off: expected a header of ", header_bytes, " bytes, found ",
                    bytes.size());
  }
  RawArray array{.kind = type->kind,
                 .item_bytes = type->bytes,
                 .big_endian = true,
                 .bytes = bytes.substr(header_bytes)};
  for (size_t at = kWordBytes; at < header_bytes; at += kWordBytes) {
    int64_t& size = array.shape.emplace_back();
    for (const uint8_t byte : bytes.substr(at, kWordBytes)) size = size << 8 | byte;
  }
  RETURN_IF_ERROR(CheckArray(array));
  return array;
}

std::optional<fs::path> IdxLabelsPath(const fs::path& images) {
  std::string name = images.filename();
  if (absl::StrReplaceAll({{"images-idx3", "labels-idx1"}, {"images.idx3", "labels.idx1"}},
                          &name) == 0) {
    return std::nullopt;
  }
  return images.parent_path() / name;
}

}  // namespace fedflock
