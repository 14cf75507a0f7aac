#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/data/blob_store.h"
#include "common/data/safetensors.h"
#include "common/shape.h"
#include "common/status.h"
#include "proto/store.pb.h"

namespace fedflock {

// The examples of one file, in the file's order. As a blob it is safetensors with
//   x  U8 or F32  [rows, ...]      the features, unscaled
//   y  F32        [rows, targets]  class numbers or target values
// and whatever else its reader wants to keep.
struct Table {
  TensorView x;
  absl::Span<const float> y;
  int64_t rows = 0;
  int64_t features = 0;
  int64_t targets = 0;

  // Checks the tensors above. The result points into the memory that `file` does.
  static absl::StatusOr<Table> From(const TensorFile& file);

  int64_t bytes() const { return std::ssize(x.bytes) + std::ssize(BytesOf(y)); }
  absl::Span<const float> Targets(int64_t row) const { return y.subspan(row * targets, targets); }
};

// Which rows each client holds, and how features are presented. It is apart from the tables so
// that runs with other seeds and partitions share those.
struct StoreIndex {
  // Client c holds the training rows client_rows[client_offsets[c] : client_offsets[c + 1]], which
  // ascend.
  std::vector<int64_t> client_offsets;
  std::vector<int32_t> client_rows;
  // Rows of the test table.
  std::vector<int32_t> test_rows;
  // Rows of the training table that no client holds.
  std::vector<int32_t> validation_rows;
  // The clients' own rows of the test table, in the form of those above. Empty if they have none.
  std::vector<int64_t> local_test_offsets;
  std::vector<int32_t> local_test_rows;
  // The model sees feature f as (x - feature_shift[f]) * feature_scale[f].
  std::vector<float> feature_shift;
  std::vector<float> feature_scale;
  Shape example_shape;
  // For text: how many token ids there are. Otherwise 0.
  int64_t vocabulary = 0;
};

// Returns the blob's hash.
absl::StatusOr<std::string> PutIndex(const StoreIndex& index, const BlobStore& blobs);

// A run's data, memory-mapped. Copies share the mappings, and all methods are thread-safe.
class Store {
 public:
  // Checks every offset and row number, so that users of the store need not.
  static absl::StatusOr<Store> Open(const pb::StoreRef& ref, const BlobStore& blobs);

  const Table& train() const { return train_; }
  const Table& test() const { return test_; }
  bool tests_on_training_table() const { return test_.y.data() == train_.y.data(); }

  int64_t clients() const { return std::ssize(client_offsets_) - 1; }
  int64_t ClientSize(int64_t client) const {
    return client_offsets_[client + 1] - client_offsets_[client];
  }
  absl::Span<const int32_t> ClientRows(int64_t client) const {
    return client_rows_.subspan(client_offsets_[client], ClientSize(client));
  }
  absl::Span<const int64_t> client_offsets() const { return client_offsets_; }
  // As the user's files have them, or else their numbers. It reads all names, so ask for many at
  // once.
  std::vector<std::string> ClientNames(absl::Span<const int64_t> clients) const;
  int64_t largest_client() const { return largest_client_; }
  // The rows of all clients.
  absl::Span<const int32_t> train_rows() const { return client_rows_; }
  absl::Span<const int32_t> test_rows() const { return test_rows_; }
  absl::Span<const int32_t> validation_rows() const { return validation_rows_; }
  bool has_local_tests() const { return !local_test_offsets_.empty(); }
  // Rows of the test table. It needs `has_local_tests`.
  absl::Span<const int32_t> LocalTestRows(int64_t client) const {
    return local_test_rows_.subspan(local_test_offsets_[client],
                                    local_test_offsets_[client + 1] - local_test_offsets_[client]);
  }

  // A copy in which client 0 holds the training rows of all. The others keep their test rows.
  Store Pooled() const;
  // A copy with other targets in the training table, and the old ones in the test table.
  Store WithTrainingTargets(std::vector<float> y) const;

  absl::Span<const float> feature_shift() const { return feature_shift_; }
  absl::Span<const float> feature_scale() const { return feature_scale_; }
  absl::Span<const int64_t> example_shape() const { return example_shape_; }
  int64_t vocabulary() const { return vocabulary_.empty() ? 0 : vocabulary_[0]; }

 private:
  absl::StatusOr<TensorFile> Load(const std::string& hash, const BlobStore& blobs);
  absl::Status Validate();

  std::vector<MappedFile> files_;
  MappedFile client_names_;
  // What the spans of a changed copy point into.
  std::vector<std::shared_ptr<void>> replacements_;
  Table train_;
  Table test_;
  absl::Span<const int64_t> client_offsets_;
  absl::Span<const int32_t> client_rows_;
  absl::Span<const int32_t> test_rows_;
  absl::Span<const int32_t> validation_rows_;
  absl::Span<const int64_t> vocabulary_;
  absl::Span<const int64_t> local_test_offsets_;
  absl::Span<const int32_t> local_test_rows_;
  absl::Span<const float> feature_shift_;
  absl::Span<const float> feature_scale_;
  absl::Span<const int64_t> example_shape_;
  int64_t largest_client_ = 0;
};

}  // namespace fedflock
