#include "coordinator/import/formats/examples.h"

#include <arrow/result.h>
#include <arrow/util/utf8.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace fedflock {

absl::Status CheckSize(absl::Span<const int64_t> shape, int64_t value_bytes) {
  if (shape.empty() || std::ranges::contains(shape, 0)) {
    return BadInput("expected at least one row of values, found the shape ", ShapeText(shape));
  }
  if (shape[0] > kMaxRows)
    return BadInput("expected at most ", kMaxRows, " rows, found ", shape[0]);
  if (ElementCount({ElementCount(shape), value_bytes}) > kMaxBytes) {
    return BadInput("expected at most ", kMaxBytes >> 30, " GiB of values, found the shape ",
                    ShapeText(shape));
  }
  return absl::OkStatus();
}

std::string Printable(std::string_view text) {
  const bool utf8 = arrow::util::UTF8ToWideString(text).ok();
  std::string printable;
  for (const char& byte : text) {
    const std::string_view piece(&byte, 1);
    const bool escaped = absl::ascii_iscntrl(byte) || (!utf8 && !absl::ascii_isascii(byte));
    printable += escaped ? absl::CHexEscape(piece) : std::string(piece);
  }
  return printable;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxShown = 60;
  return absl::StrCat("`", Printable(text.substr(0, kMaxShown)),
                      text.size() > kMaxShown ? "...`" : "`");
}

IdColumn WithIds(std::vector<int32_t> numbers, absl::FunctionRef<std::string(int64_t)> id_at) {
  std::vector<std::string> ids(numbers.empty() ? 0 : std::ranges::max(numbers) + 1);
  for (int64_t row = 0; row < std::ssize(numbers); ++row) {
    if (std::string& id = ids[numbers[row]]; id.empty()) id = Printable(id_at(row));
  }
  return {std::move(numbers), std::move(ids)};
}

}  // namespace fedflock
