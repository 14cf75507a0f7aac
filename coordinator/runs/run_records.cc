#include "coordinator/runs/run_records.h"

#include <sqlite3.h>

#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"

namespace fedflock {
namespace {

constexpr int kFormatVersion = 1;

// `status` is a RunStatus without its number, and `submission` a Submission.
constexpr const char* kCreate =
    "CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, status BLOB NOT NULL, "
    "submission BLOB NOT NULL)";

using Value = std::variant<int64_t, std::string>;

absl::Status Failure(sqlite3* database) {
  return absl::InternalError(
      absl::StrCat("cannot use ", absl::NullSafeStringView(sqlite3_db_filename(database, "main")),
                   ": ", sqlite3_errmsg(database)));
}

// Runs one statement, and calls `use` for each row of its result.
absl::Status Execute(
    sqlite3* database, const std::string& sql, absl::Span<const Value> values = {},
    absl::FunctionRef<void(sqlite3_stmt*)> use = [](sqlite3_stmt*) {}) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database, sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
    return Failure(database);
  const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> owner(statement,
                                                                         sqlite3_finalize);
  int place = 0;
  for (const Value& value : values) {
    if (const auto* bytes = std::get_if<std::string>(&value)) {
      sqlite3_bind_blob64(statement, ++place, bytes->data(), bytes->size(), SQLITE_STATIC);
    } else {
      sqlite3_bind_int64(statement, ++place, std::get<int64_t>(value));
    }
  }
  int result = SQLITE_OK;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) use(statement);
  return result == SQLITE_DONE ? absl::OkStatus() : Failure(database);
}

bool Parse(sqlite3_stmt* row, int column, google::protobuf::Message& message) {
  const void* bytes = sqlite3_column_blob(row, column);
  return message.ParseFromArray(bytes, sqlite3_column_bytes(row, column));
}

}  // namespace

absl::StatusOr<RunRecords> RunRecords::Open(const fs::path& state) {
  const std::string path =
      state.empty() ? ":memory:" : fs::absolute(state / "runs" / "queue.sqlite");
  sqlite3* database = nullptr;
  const int opened = sqlite3_open(path.c_str(), &database);
  RunRecords records;
  records.database_.reset(database, sqlite3_close);
  if (opened != SQLITE_OK) return Failure(database);
  // Someone may be reading it with SQLite's own tool.
  sqlite3_busy_timeout(database, 10'000);
  int version = 0;
  RETURN_IF_ERROR(Execute(database, "PRAGMA user_version", {},
                          [&](sqlite3_stmt* row) { version = sqlite3_column_int(row, 0); }));
  if (version > kFormatVersion) {
    return BadInput(path, ": expected format version ", kFormatVersion, ", found ", version,
                    ", from a later fedflock");
  }
  if (version == kFormatVersion) return records;
  RETURN_IF_ERROR(Execute(database, kCreate));
  RETURN_IF_ERROR(Execute(database, absl::StrCat("PRAGMA user_version = ", kFormatVersion)));
  return records;
}

absl::StatusOr<pb::RunStatus> RunRecords::Add(const pb::Submission& submission) {
  pb::RunStatus status;
  status.set_name(submission.name());
  status.set_rounds(submission.experiment().rounds());
  status.set_submitted(absl::ToUnixSeconds(absl::Now()));
  RETURN_IF_ERROR(Execute(database_.get(), "INSERT INTO runs (status, submission) VALUES (?, ?)",
                          {status.SerializeAsString(), submission.SerializeAsString()}));
  status.set_run(sqlite3_last_insert_rowid(database_.get()));
  return status;
}

absl::Status RunRecords::Update(const pb::RunStatus& status) {
  return Execute(database_.get(), "UPDATE runs SET status = ? WHERE id = ?",
                 {status.SerializeAsString(), status.run()});
}

absl::StatusOr<std::vector<pb::RunStatus>> RunRecords::Statuses(int64_t run) const {
  std::vector<pb::RunStatus> all;
  bool whole = true;
  RETURN_IF_ERROR(Execute(database_.get(),
                          "SELECT id, status FROM runs WHERE id BETWEEN ? AND ? ORDER BY id",
                          {run, run == 0 ? INT64_MAX : run}, [&](sqlite3_stmt* row) {
                            whole &= Parse(row, 1, all.emplace_back());
                            all.back().set_run(sqlite3_column_int64(row, 0));
                          }));
  if (!whole) return absl::DataLossError("the record of a run is damaged");
  return all;
}

absl::StatusOr<pb::Submission> RunRecords::SubmissionOf(int64_t run) const {
  pb::Submission submission;
  bool whole = false;
  RETURN_IF_ERROR(Execute(database_.get(), "SELECT submission FROM runs WHERE id = ?", {run},
                          [&](sqlite3_stmt* row) { whole = Parse(row, 0, submission); }));
  if (!whole) return absl::DataLossError(absl::StrCat("the record of run ", run, " is damaged"));
  return submission;
}

}  // namespace fedflock
