#include "coordinator/import/formats/npy.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace fedflock {
namespace {

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }
// This returns the text from the value of `key` on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::Status ParseType(std::string_view text, RawArray& array) {
  if (text.starts_with('[')) return BadInput("expected a plain array, found a structured one");
  const std::string_view type = text.empty() ? text : text.substr(1, text.find(text[0], 1) - 1);
  if (type.starts_with("|O")) {
    return BadInput(
        "expected numbers or strings, found pickled Python objects, which are never loaded. Save "
        "the array with `.astype(\"float32\")`, or ids with `.astype(str)`");
  }
  int32_t size = 0;
  if (type.size() < 3 || !absl::SimpleAtoi(type.substr(2), &size) || size < 1) {
    return BadInput("expected numbers or strings, found the type ", Quoted(type));
  }
  array.big_endian = type[0] == '>';
  array.kind = type[1];
  array.item_bytes = array.kind == 'U' ? int64_t{size} * sizeof(char32_t) : size;
  return absl::OkStatus();
}

absl::StatusOr<Shape> ParseShape(std::string_view text) {
  text = text.substr(0, text.find(')'));
  Shape shape;
  for (const std::string_view part :
       absl::StrSplit(absl::StripPrefix(text, "("), ',', absl::SkipWhitespace())) {
    // Python 2 wrote `3L`.
    if (!absl::SimpleAtoi(absl::StripSuffix(part, "L"), &shape.emplace_back()) ||
        shape.back() < 0) {
      return BadInput("expected a shape, found ", Quoted(text));
    }
  }
  return shape;
}

}  // namespace

absl::StatusOr<RawArray> ParseNpy(std::string_view bytes) {
  constexpr size_t kVersionBytes = 2;
  uint32_t header_size = 0;
  if (!absl::ConsumePrefix(&bytes, kNpyMagic) ||
      bytes.size() < kVersionBytes + sizeof header_size) {
    return BadInput("expected a NumPy array, found no npy header");
  }
  const size_t size_bytes = bytes[0] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  std::memcpy(&header_size, bytes.data() + kVersionBytes, size_bytes);
  bytes.remove_prefix(kVersionBytes + size_bytes);
  if (header_size > bytes.size()) {
    return BadInput("the data is cut off: expected a header of ", header_size, " bytes, found ",
                    bytes.size());
  }
  const std::string_view header = bytes.substr(0, header_size);
  RawArray array{.fortran_order = ValueOf(header, "fortran_order").starts_with("True"),
                 .bytes = bytes.substr(header_size)};
  RETURN_IF_ERROR(ParseType(ValueOf(header, "descr"), array));
  ASSIGN_OR_RETURN(array.shape, ParseShape(ValueOf(header, "shape")));
  RETURN_IF_ERROR(CheckArray(array));
  return array;
}

}  // namespace fedflock
