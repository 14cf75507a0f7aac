#include "coordinator/import/formats/index_file.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/gzip.h"
#include "coordinator/import/formats/lines.h"
#include "coordinator/import/formats/text_ids.h"

namespace fedflock {
namespace {

constexpr int32_t kNobody = -1;

std::optional<double> NumberIn(std::string_view text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) ? std::optional(value) : std::nullopt;
}

// Collects either clients with their rows, or a client for each row.
class Listing {
 public:
  explicit Listing(int64_t rows) : holders_(rows, kNobody) {}

  int64_t lists() const { return lists_; }
  bool has_ids() const { return ids_ > 0; }

  absl::Status StartList(std::string_view client) {
    ++lists_;
    if (!clients_.Add(client)) return BadInput("the client ", Quoted(client), " is listed twice");
    names_.emplace_back(client);
    return absl::OkStatus();
  }

  absl::Status AddToList(std::string_view number) {
    const double row = NumberIn(number).value_or(NAN);
    if (row != std::floor(row) || row < 0 || row >= static_cast<double>(holders_.size())) {
      return BadInput("client ", Quoted(names_.back()), ": expected a row from 0 to ",
                      holders_.size() - 1, ", found ", Quoted(number));
    }
    int32_t& holder = holders_[static_cast<int64_t>(row)];
    if (holder != kNobody) {
      return BadInput("row ", number, " is listed twice: for the client ", Quoted(names_[holder]),
                      " and for ", Quoted(names_.back()));
    }
    holder = lists_ - 1;
    return absl::OkStatus();
  }

  // Of the next row.
  void AddId(std::string_view client) {
    const int64_t row = ids_++;
    if (row >= std::ssize(holders_) || NumberIn(client) == kNobody) return;
    clients_.Add(client);
    holders_[row] = entries_++;
  }

  absl::StatusOr<IdColumn> Finish() && {
    const int64_t rows = std::ssize(holders_);
    if (has_ids() && ids_ != rows) {
      return BadInput("expected a client id for each of the ", rows, " rows, found ", ids_,
                      ids_ == rows + 1 ? ". Remove any header" : "");
    }
    if (std::ranges::max(holders_) == kNobody) {
      return BadInput("expected a client for some row, found none");
    }
    ASSIGN_OR_RETURN(IdColumn column, std::move(clients_).Finish());
    if (std::ssize(column.ids) < lists_) {
      return BadInput("a client is listed twice, under two spellings of its number");
    }
    for (int32_t& holder : holders_) {
      if (holder != kNobody) holder = column.numbers[holder];
    }
    return IdColumn{std::move(holders_), std::move(column.ids)};
  }

 private:
  // Has an entry for each list, or for each row with a client.
  IdCollector clients_;
  // For each row, its entry.
  std::vector<int32_t> holders_;
  std::vector<std::string> names_;
  int32_t lists_ = 0;
  int32_t entries_ = 0;
  int64_t ids_ = 0;
};

// Takes RapidJSON's events, with numbers as text.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON's handlers work so.
class JsonListing : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonListing> {
 public:
  explicit JsonListing(Listing& listing) : listing_(listing) {}

  const absl::Status& status() const { return status_; }

  bool StartObject() {
    if (depth_ > 0) return Refuse("an object");
    keyed_ = true;
    ++depth_;
    return true;
  }
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return Keep(listing_.StartList({text, size}));
  }
  bool StartArray() {
    if (depth_ == 2 || listing_.has_ids()) return Refuse("a list");
    return ++depth_ == 1 || keyed_ || Keep(listing_.StartList(absl::StrCat(listing_.lists())));
  }
  bool EndArray(rapidjson::SizeType /*size*/) {
    --depth_;
    return true;
  }
  bool EndObject(rapidjson::SizeType size) { return EndArray(size); }
  // Numbers come here too.
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view value(text, size);
    return depth_ == 2 ? Keep(listing_.AddToList(value)) : AddId(value);
  }
  bool Null() { return listing_.lists() > 0 ? Refuse("`null`") : AddId(absl::StrCat(kNobody)); }
  bool Bool(bool value) { return Refuse(value ? "`true`" : "`false`"); }

 private:
  bool AddId(std::string_view id) {
    if (listing_.lists() > 0) return Refuse(Quoted(id));
    listing_.AddId(id);
    return true;
  }

  bool Refuse(std::string_view found) {
    const bool wants_list = listing_.lists() > 0;
    return Keep(BadInput("expected ",
                         depth_ == 2  ? "a row number"
                         : wants_list ? "a client's list of rows"
                                      : "a client id",
                         ", found ", found));
  }

  bool Keep(absl::Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  Listing& listing_;
  absl::Status status_;
  int depth_ = 0;
  bool keyed_ = false;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

absl::Status ParseJson(std::string_view text, Listing& listing) {
  JsonListing handler(listing);
  rapidjson::MemoryStream stream(text.data(), text.size());
  const rapidjson::ParseResult result =
      rapidjson::Reader().Parse<rapidjson::kParseNumbersAsStringsFlag>(stream, handler);
  if (!result.IsError()) return absl::OkStatus();
  const std::string line =
      absl::StrCat("line ", std::ranges::count(text.substr(0, result.Offset()), '\n') + 1);
  if (!handler.status().ok()) return Prefixed(line, handler.status());
  if (result.Offset() == text.size()) return BadInput(line, ": the JSON is cut off");
  return BadInput(line, ": expected JSON, found ", Quoted(text.substr(result.Offset())), ". ",
                  rapidjson::GetParseError_En(result.Code()));
}

// Taking such a line for one id would make each row a client, unnoticed.
bool HoldsSeveralValues(std::string_view line) {
  const size_t space = line.find(' ');
  return line.find_first_of(",;\t") != line.npos ||
         (space != line.npos && NumberIn(line.substr(0, space)));
}

absl::Status ParseLines(std::string_view text, Listing& listing) {
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || HoldsSeveralValues(line)) {
      return BadInput("line ", number, ": expected one client id, or -1 for none, found ",
                      line.empty() ? "an empty line" : Quoted(line));
    }
    listing.AddId(line);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<IdColumn> ParseIndexFile(std::string_view text, int64_t rows) {
  if (absl::StrContains(text, '\0') || text.starts_with('\x80')) {
    return BadInput("expected JSON or lines of UTF-8 text, found binary data. Save the lists with ",
                    "`json.dump`");
  }
  text = absl::StripTrailingAsciiWhitespace(absl::StripPrefix(text, kUtf8Mark));
  const std::string_view start = absl::StripLeadingAsciiWhitespace(text);
  Listing listing(rows);
  const bool json = start.starts_with('{') || start.starts_with('[');
  RETURN_IF_ERROR(json ? ParseJson(text, listing) : ParseLines(text, listing));
  return std::move(listing).Finish();
}

absl::StatusOr<IdColumn> ReadIndexFile(const fs::path& path, int64_t rows) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  std::string storage;
  ASSIGN_OR_RETURN(const std::string_view text,
                   Prefixed(path.string(), Gunzipped(file.bytes(), storage)));
  return Prefixed(path.string(), ParseIndexFile(text, rows));
}

}  // namespace fedflock
