#include "coordinator/import/formats/csv_rows.h"

#include <arrow/csv/parser.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/lines.h"

namespace fedflock {
namespace {

// Room for a million features.
constexpr size_t kMaxRowBytes = 32 << 20;
// A quoted cell may hold line breaks, but one with this many lacks its closing quote.
constexpr int64_t kMaxRowLines = 20;
// Enough to hide the cost of a parser, and few enough to stay in the cache.
constexpr int32_t kBlockCells = 8192;

std::string_view Trimmed(std::string_view cell) {
  cell = absl::StripAsciiWhitespace(cell);
  // Arrow leaves the quotes on a cell that has a space before them.
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return cell;
  return cell.substr(1, cell.size() - 2);
}

}  // namespace

CsvRows::CsvRows(std::string_view text, char delimiter)
    : rest_(absl::StripPrefix(text, kUtf8Mark)), delimiter_(delimiter) {}

CsvRows::~CsvRows() = default;

absl::StatusOr<bool> CsvRows::Next() {
  for (width_ = 0; width_ == 0;) {
    const bool in_block = next_parsed_ < parsed_.size();
    if (!in_block && rest_.empty()) return false;
    line_ = ++lines_read_;
    if (!in_block && !ParseBlock()) {
      RETURN_IF_ERROR(Prefixed(absl::StrCat("line ", line_), ParseRow()));
    }
    cells_.clear();
    for (const size_t end = next_parsed_ + parsed_columns_; next_parsed_ < end; ++next_parsed_) {
      if (parsed_[next_parsed_].data() != nullptr) cells_.push_back(parsed_[next_parsed_]);
    }
    width_ = std::ssize(cells_);
    while (width_ > 0 && cells_[width_ - 1].empty()) --width_;
  }
  columns_ = parsed_columns_;
  return true;
}

absl::Status CsvRows::AppendLine() {
  const size_t length =
      std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; }) - rest_.begin();
  if (lines_.size() + length > kMaxRowBytes) {
    return BadInput("expected a row of at most ", kMaxRowBytes >> 20, " MiB, found a longer one");
  }
  lines_.append(rest_.substr(0, length)).push_back('\n');
  rest_.remove_prefix(length);
  absl::ConsumePrefix(&rest_, "\r");
  absl::ConsumePrefix(&rest_, "\n");
  return absl::OkStatus();
}

// Succeeds if `lines_` holds that many whole rows of that width. A width of -1 is any.
bool CsvRows::Parse(int32_t rows, int32_t columns) {
  if (delimiter_ == ' ') std::ranges::replace(lines_, '\t', ' ');
  if (delimiter_ == kTwoColons) absl::StrReplaceAll({{"::", {&kTwoColons, 1}}}, &lines_);
  parser_ = std::make_unique<arrow::csv::BlockParser>(
      arrow::csv::ParseOptions{
          .delimiter = delimiter_, .newlines_in_values = true, .ignore_empty_lines = false},
      columns, /*first_row=*/-1, rows);
  uint32_t parsed_bytes = 0;
  if (!parser_->Parse(lines_, &parsed_bytes).ok() || parser_->num_rows() != rows) return false;
  parsed_columns_ = parser_->num_cols();
  parsed_.assign(static_cast<size_t>(rows) * parsed_columns_, {});
  next_parsed_ = 0;
  for (int32_t column = 0; column < parsed_columns_; ++column) {
    size_t place = column;
    std::ignore =
        parser_->VisitColumn(column, [&](const uint8_t* data, uint32_t size, bool quoted) {
          if (delimiter_ != ' ' || size > 0 || quoted) {
            parsed_[place] = Trimmed({reinterpret_cast<const char*>(data), size});
          }
          place += parsed_columns_;
          return arrow::Status::OK();
        });
  }
  return true;
}

// Parses many lines if each is a row as wide as the last one. Otherwise it takes none.
bool CsvRows::ParseBlock() {
  if (columns_ == 0 || line_ < next_block_line_) return false;
  const std::string_view start = rest_;
  lines_.clear();
  int32_t rows = 0;
  while (rows < kBlockCells / columns_ && !rest_.empty() && AppendLine().ok()) ++rows;
  if (rows > 0 && Parse(rows, columns_)) return true;
  rest_ = start;
  next_block_line_ = line_ + rows;
  return false;
}

absl::Status CsvRows::ParseRow() {
  lines_.clear();
  // With no width to check, the parser fails only where the row is incomplete.
  for (;; ++lines_read_) {
    if (rest_.empty() || lines_read_ - line_ > kMaxRowLines) {
      return BadInput("expected a closing quote, found none");
    }
    RETURN_IF_ERROR(AppendLine());
    if (Parse(1, -1)) return absl::OkStatus();
  }
}

}  // namespace fedflock
