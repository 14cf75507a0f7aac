#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "common/status.h"
#include "proto/checkpoint.pb.h"
#include "worker/flat/layout.h"

namespace fedflock {

// Carries a run's state to a checkpoint or back. One function walks the state in both directions,
// so the two cannot disagree: each call below writes its argument, or replaces it. After a failure
// the calls do nothing but read zeros, and `Finish` returns it.
class StateArchive {
 public:
  using Sink = std::function<absl::Status(const pb::StatePiece&)>;
  using Source = std::function<absl::StatusOr<pb::StatePiece>(int index)>;

  // With no `sink`, the state is walked and not kept.
  explicit StateArchive(Sink sink) : sink_(std::move(sink)) {}
  StateArchive(Source source, int pieces) : source_(std::move(source)), pieces_(pieces) {}

  bool reading() const { return source_ != nullptr; }
  const absl::Status& status() const { return status_; }

  void Integer(int64_t& value);
  // A value from 0 up to `limit`.
  template <typename T>
  void Index(T& value, int64_t limit = std::numeric_limits<T>::max()) {
    int64_t wide = value;
    Integer(wide);
    if (wide < 0 || wide >= limit) Fail();
    value = status_.ok() ? static_cast<T>(wide) : value;
  }
  // The length of `items`, whose contents the caller then walks.
  template <typename Items>
  void Size(Items& items) {
    auto size = static_cast<int32_t>(items.size());
    Index(size);
    items.resize(size);
  }
  void Float(float& value);
  // The elements of a tensor in a flat buffer, as `TensorPlace::Offsets` lists them.
  void Elements(float* buffer, absl::Span<const int32_t> offsets);
  void Elements(int64_t* buffer, absl::Span<const int32_t> offsets);

  // For a failure of the caller's own.
  void Update(const absl::Status& status) { status_.Update(status); }

  // Ends the piece, so that those after it repeat if their values do.
  void Cut();
  absl::Status Finish();

 private:
  void Fail();
  // Makes room for a value, or where the piece is `exhausted` of its kind, moves to the next piece.
  void Advance(bool exhausted);

  Sink sink_;
  Source source_;
  int pieces_ = 0;
  pb::StatePiece piece_;
  int next_piece_ = 0;
  int next_integer_ = 0;
  int next_float_ = 0;
  absl::Status status_;
};

}  // namespace fedflock
