#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status returned_status = (expression); !returned_status.ok()) { \
      return returned_status;                                                 \
    }                                                                         \
  } while (false)

#define FEDFLOCK_JOIN_TOKENS(a, b) a##b
#define FEDFLOCK_JOIN(a, b) FEDFLOCK_JOIN_TOKENS(a, b)
#define FEDFLOCK_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, expression) \
  FEDFLOCK_ASSIGN_OR_RETURN(FEDFLOCK_JOIN(result_, __LINE__), target, expression)

namespace fedflock {

// A fault in what the user gave. It is the only kind of error that exits with status 2.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with "context: " before its message.
inline absl::Status Prefixed(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> Prefixed(std::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Prefixed(context, result.status());
}

}  // namespace fedflock
