#include "worker/state_archive.h"

namespace fedflock {
namespace {

constexpr int kPieceValues = 1 << 20;

}  // namespace

void StateArchive::Fail() {
  status_.Update(absl::DataLossError("the checkpoint's state does not fit the experiment"));
}

void StateArchive::Cut() {
  if (reading() || piece_.integers_size() + piece_.floats_size() == 0) return;
  if (sink_ && status_.ok()) status_ = sink_(piece_);
  piece_.Clear();
}

void StateArchive::Advance(bool exhausted) {
  if (!reading()) {
    if (piece_.integers_size() + piece_.floats_size() >= kPieceValues) Cut();
    return;
  }
  if (!exhausted || !status_.ok()) return;
  if (next_integer_ < piece_.integers_size() || next_float_ < piece_.floats_size() ||
      next_piece_ == pieces_)
    return Fail();
  absl::StatusOr<pb::StatePiece> next = source_(next_piece_++);
  status_ = next.status();
  if (next.ok()) piece_ = *std::move(next);
  next_integer_ = next_float_ = 0;
}

void StateArchive::Integer(int64_t& value) {
  Advance(next_integer_ == piece_.integers_size());
  if (!reading()) return piece_.add_integers(value);
  if (next_integer_ == piece_.integers_size()) Fail();
  value = status_.ok() ? piece_.integers(next_integer_++) : 0;
}

void StateArchive::Float(float& value) {
  Advance(next_float_ == piece_.floats_size());
  if (!reading()) return piece_.add_floats(value);
  if (next_float_ == piece_.floats_size()) Fail();
  value = status_.ok() ? piece_.floats(next_float_++) : 0;
}

void StateArchive::Elements(float* buffer, absl::Span<const int32_t> offsets) {
  while (!offsets.empty()) {
    // The first of a run moves to the next piece if need be, and the rest are copied in one loop.
    Float(buffer[offsets[0]]);
    const int room =
        reading() ? piece_.floats_size() - next_float_ : kPieceValues - piece_.floats_size();
    const absl::Span<const int32_t> run = offsets.subspan(1, room);
    offsets.remove_prefix(1 + run.size());
    if (reading()) {
      for (const int32_t offset : run) buffer[offset] = piece_.floats(next_float_++);
      continue;
    }
    piece_.mutable_floats()->Reserve(piece_.floats_size() + static_cast<int>(run.size()));
    float* out = piece_.mutable_floats()->AddNAlreadyReserved(static_cast<int>(run.size()));
    for (const int32_t offset : run) *out++ = buffer[offset];
  }
}

void StateArchive::Elements(int64_t* buffer, absl::Span<const int32_t> offsets) {
  for (const int32_t offset : offsets) Integer(buffer[offset]);
}

absl::Status StateArchive::Finish() {
  Cut();
  if (reading() && (next_piece_ < pieces_ || next_integer_ < piece_.integers_size() ||
                    next_float_ < piece_.floats_size()))
    Fail();
  return status_;
}

}  // namespace fedflock
