#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace fedflock {

class Versions;

// What the planner knows of one value of a model. Values never change: training or merging gives a
// new one, so a message needs no copy of what it carries.
struct alignas(64) Version {
  static constexpr int32_t kNoRow = -1;

  Versions* pool = nullptr;
  // One, or one for each part of a partitioned model.
  absl::InlinedVector<int64_t, 1> ages;
  // The step of the program that computes it.
  int64_t step = 0;
  int32_t references = 0;
  int32_t worker = 0;
  // Where that worker keeps it, from that step on.
  int32_t row = kNoRow;
};

// Recycles versions and their rows. It must outlive every `Model`. For one thread.
class Versions {
 public:
  // Rows below `near_rows` are cheaper to reach, and are handed out first.
  explicit Versions(int64_t near_rows) : near_rows_(near_rows) {}

  Version* New() {
    if (unused_.empty()) return &all_.emplace_back(this);
    return Take(unused_);
  }
  void Recycle(Version* version) {
    const int32_t row = std::exchange(version->row, Version::kNoRow);
    if (row != Version::kNoRow) (row < near_rows_ ? near_ : far_).push_back(row);
    unused_.push_back(version);
  }

  int32_t NewRow() {
    if (!near_.empty()) return Take(near_);
    return far_.empty() ? rows_++ : Take(far_);
  }
  // All rows are below this.
  int32_t rows() const { return rows_; }

 private:
  // The last one freed is the likeliest to be in the cache.
  template <typename T>
  static T Take(std::vector<T>& stack) {
    const T item = stack.back();
    stack.pop_back();
    return item;
  }

  const int64_t near_rows_;
  std::deque<Version> all_;
  std::vector<Version*> unused_;
  std::vector<int32_t> near_;
  std::vector<int32_t> far_;
  int32_t rows_ = 0;
};

// A counted reference to a version, or none. Unlike a shared_ptr's, its count is not atomic, which
// would make the planner wait for each cache miss in turn.
class Model {
 public:
  Model() = default;
  explicit Model(Version* version) : version_(version) {
    if (version_ != nullptr) ++version_->references;
  }
  Model(const Model& other) : Model(other.version_) {}
  Model(Model&& other) noexcept : version_(std::exchange(other.version_, nullptr)) {}
  Model& operator=(Model other) noexcept {
    std::swap(version_, other.version_);
    return *this;
  }
  ~Model() {
    if (version_ != nullptr && --version_->references == 0) version_->pool->Recycle(version_);
  }

  explicit operator bool() const { return version_ != nullptr; }
  Version* get() const { return version_; }
  Version* operator->() const { return version_; }

 private:
  Version* version_ = nullptr;
};

}  // namespace fedflock
