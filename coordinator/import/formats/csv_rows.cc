#include "coordinator/import/formats/csv_rows.h"

#include <arrow/csv/parser.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace fedflock {
namespace {

// Room for a million features.
constexpr size_t kMaxRowBytes = 32 << 20;
// A quoted cell may hold line breaks, but one with this many lacks its closing quote.
constexpr int64_t kMaxRowLines = 20;

std::string_view Trimmed(std::string_view cell) {
  cell = absl::StripAsciiWhitespace(cell);
  // Arrow leaves the quotes on a cell that has a space before them.
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return cell;
  return cell.substr(1, cell.size() - 2);
}

}  // namespace

CsvRows::CsvRows(std::string_view text, char delimiter)
    : rest_(absl::StripPrefix(text, "\xef\xbb\xbf")), delimiter_(delimiter) {}

CsvRows::~CsvRows() = default;

absl::StatusOr<bool> CsvRows::Next() {
  for (width_ = 0; width_ == 0;) {
    if (rest_.empty()) return false;
    line_ = lines_read_ + 1;
    if (const absl::Status status = ParseRow(); !status.ok()) {
      return Prefixed(absl::StrCat("line ", line_), status);
    }
    width_ = std::ssize(cells_);
    while (width_ > 0 && cells_[width_ - 1].empty()) --width_;
  }
  return true;
}

absl::Status CsvRows::AppendLine() {
  const size_t length =
      std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; }) - rest_.begin();
  if (row_.size() + length > kMaxRowBytes) {
    return BadInput("expected a row of at most ", kMaxRowBytes >> 20, " MiB, found a longer one");
  }
  row_.append(rest_.substr(0, length)).push_back('\n');
  if (delimiter_ == ' ') std::ranges::replace(row_, '\t', ' ');
  rest_.remove_prefix(length);
  absl::ConsumePrefix(&rest_, "\r");
  absl::ConsumePrefix(&rest_, "\n");
  ++lines_read_;
  return absl::OkStatus();
}

absl::Status CsvRows::ParseRow() {
  row_.clear();
  cells_.clear();
  // With no width to check, the parser fails only where the row is incomplete.
  uint32_t parsed_bytes = 0;
  do {
    if (rest_.empty() || lines_read_ - line_ >= kMaxRowLines) {
      return BadInput("expected a closing quote, found none");
    }
    RETURN_IF_ERROR(AppendLine());
    if (row_ == "\n") return absl::OkStatus();
    parser_ = std::make_unique<arrow::csv::BlockParser>(
        arrow::csv::ParseOptions{.delimiter = delimiter_, .newlines_in_values = true},
        /*num_cols=*/-1, /*first_row=*/-1, /*max_num_rows=*/1);
  } while (!parser_->Parse(row_, &parsed_bytes).ok());
  const arrow::Status status =
      parser_->VisitLastRow([&](const uint8_t* data, uint32_t size, bool quoted) {
        if (delimiter_ != ' ' || size > 0 || quoted) {
          cells_.push_back(Trimmed({reinterpret_cast<const char*>(data), size}));
        }
        return arrow::Status::OK();
      });
  return status.ok() ? absl::OkStatus() : BadInput(status.message());
}

}  // namespace fedflock
