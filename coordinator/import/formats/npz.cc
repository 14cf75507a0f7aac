#include "coordinator/import/formats/npz.h"

#include <archive.h>
#include <archive_entry.h>

#include <map>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/npy.h"

namespace fedflock {
namespace {

// The npy files of an archive, by the names of their arrays.
using Members = std::map<std::string, std::string>;

absl::Status Damaged(archive* zip) {
  const std::string_view reason = absl::NullSafeStringView(archive_error_string(zip));
  return BadInput("the zip archive is cut off or damaged: ",
                  Printable(absl::StripAsciiWhitespace(reason)));
}

absl::StatusOr<std::string> Extract(archive* zip, int64_t claimed_bytes, int64_t archive_bytes) {
  if (claimed_bytes > kMaxBytes) {
    return BadInput("expected at most ", kMaxBytes >> 30, " GiB, found ", claimed_bytes, " bytes");
  }
  std::string contents;
  contents.reserve(std::clamp<int64_t>(claimed_bytes, 0, archive_bytes));
  while (std::ssize(contents) <= claimed_bytes) {
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int result = archive_read_data_block(zip, &block, &size, &offset);
    if (result == ARCHIVE_EOF) return contents;
    if (result != ARCHIVE_OK) return Damaged(zip);
    contents.append(static_cast<const char*>(block), size);
  }
  return BadInput("the zip archive is damaged: expected ", claimed_bytes, " bytes, found more");
}

absl::StatusOr<Members> Unzip(std::string_view bytes) {
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_read_new(), archive_read_free);
  // The seekable reader needs the directory at the end, so it notices any cut.
  archive_read_support_format_zip_seekable(zip.get());
  if (archive_read_open_memory(zip.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) {
    return Damaged(zip.get());
  }
  Members members;
  std::vector<std::string> names;
  archive_entry* entry = nullptr;
  for (int result; (result = archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    // A warning is about a name that the locale cannot spell.
    if (result < ARCHIVE_WARN) return Damaged(zip.get());
    const std::string name(
        absl::StripSuffix(absl::NullSafeStringView(archive_entry_pathname(entry)), ".npy"));
    constexpr size_t kMaxListed = 10;
    if (names.size() < kMaxListed) names.push_back(Quoted(name));
    if (name != "x" && name != "y" && name != "client") continue;
    ASSIGN_OR_RETURN(members[name], Prefixed(name, Extract(zip.get(), archive_entry_size(entry),
                                                           std::ssize(bytes))));
  }
  if (!members.contains("x") || !members.contains("y")) {
    return BadInput("expected the arrays `x` and `y`, found ",
                    names.empty() ? "none" : absl::StrJoin(names, ", "),
                    ". Save them with `numpy.savez(file, x=..., y=...)`");
  }
  return members;
}

}  // namespace

absl::StatusOr<Examples> ReadNpz(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Members members, Unzip(bytes));
  ASSIGN_OR_RETURN(const RawArray x, Prefixed("x", ParseNpy(members.at("x"))));
  ASSIGN_OR_RETURN(const RawArray y, Prefixed("y", ParseNpy(members.at("y"))));
  ASSIGN_OR_RETURN(Examples examples, Prefixed("x", FeaturesFrom(x)));
  ASSIGN_OR_RETURN(examples.y, Prefixed("y", TargetsFrom(y, x.shape[0])));
  if (members.contains("client")) {
    ASSIGN_OR_RETURN(const RawArray ids, Prefixed("client", ParseNpy(members.at("client"))));
    ASSIGN_OR_RETURN(examples.clients, Prefixed("client", ClientsFrom(ids, x.shape[0])));
  }
  return examples;
}

}  // namespace fedflock
