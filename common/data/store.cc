#include "common/data/store.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/data/stored_vectors.h"

namespace fedflock {
namespace {

absl::Status Damaged(std::string_view what) {
  return absl::DataLossError(absl::StrCat("the data store is damaged: bad ", what));
}

template <typename T>
absl::Status Read(const TensorFile& file, std::string_view name, absl::Span<const T>& values) {
  return FindVector(file, name, values) ? absl::OkStatus() : Damaged(name);
}

bool RowsLieIn(absl::Span<const int32_t> rows, const Table& table) {
  return std::ranges::all_of(rows, [&](int32_t row) { return row >= 0 && row < table.rows; });
}

}  // namespace

absl::StatusOr<Table> Table::From(const TensorFile& file) {
  Table table;
  const auto x = file.tensors.find("x");
  if (x == file.tensors.end() || x->second.shape.empty() || x->second.bytes.empty() ||
      (x->second.type != DType::kU8 && x->second.type != DType::kF32)) {
    return Damaged("x");
  }
  table.x = x->second;
  table.rows = table.x.shape[0];
  table.features = ElementCount(table.x.shape) / table.rows;
  RETURN_IF_ERROR(Read(file, "y", table.y));
  table.targets = std::ssize(table.y) / table.rows;
  if (table.targets == 0 || table.targets * table.rows != std::ssize(table.y)) return Damaged("y");
  return table;
}

absl::StatusOr<std::string> PutIndex(const StoreIndex& index, const BlobStore& blobs) {
  TensorFile file;
  file.tensors = {{"client_offsets", VectorView(index.client_offsets)},
                  {"client_rows", VectorView(index.client_rows)},
                  {"test_rows", VectorView(index.test_rows)},
                  {"local_test_offsets", VectorView(index.local_test_offsets)},
                  {"local_test_rows", VectorView(index.local_test_rows)},
                  {"feature_shift", VectorView(index.feature_shift)},
                  {"feature_scale", VectorView(index.feature_scale)},
                  {"example_shape", VectorView(index.example_shape)}};
  const std::vector vocabulary{index.vocabulary};
  if (index.vocabulary > 0) file.tensors["vocabulary"] = VectorView(vocabulary);
  if (!index.validation_rows.empty())
    file.tensors["validation_rows"] = VectorView(index.validation_rows);
  return PutTensors(file, blobs);
}

absl::StatusOr<Store> Store::Open(const pb::StoreRef& ref, const BlobStore& blobs) {
  Store store;
  ASSIGN_OR_RETURN(const TensorFile train, store.Load(ref.train(), blobs));
  ASSIGN_OR_RETURN(store.train_, Table::From(train));
  if (ref.test() == ref.train()) {
    store.test_ = store.train_;
  } else if (!ref.test().empty()) {
    ASSIGN_OR_RETURN(const TensorFile test, store.Load(ref.test(), blobs));
    ASSIGN_OR_RETURN(store.test_, Table::From(test));
  }
  ASSIGN_OR_RETURN(const TensorFile index, store.Load(ref.index(), blobs));
  RETURN_IF_ERROR(Read(index, "client_offsets", store.client_offsets_));
  RETURN_IF_ERROR(Read(index, "client_rows", store.client_rows_));
  RETURN_IF_ERROR(Read(index, "test_rows", store.test_rows_));
  RETURN_IF_ERROR(Read(index, "local_test_offsets", store.local_test_offsets_));
  RETURN_IF_ERROR(Read(index, "local_test_rows", store.local_test_rows_));
  RETURN_IF_ERROR(Read(index, "feature_shift", store.feature_shift_));
  RETURN_IF_ERROR(Read(index, "feature_scale", store.feature_scale_));
  RETURN_IF_ERROR(Read(index, "example_shape", store.example_shape_));
  // These two may be absent.
  FindVector(index, "vocabulary", store.vocabulary_);
  FindVector(index, "validation_rows", store.validation_rows_);
  if (!ref.client_names().empty()) {
    ASSIGN_OR_RETURN(store.client_names_, blobs.Map(ref.client_names()));
  }
  RETURN_IF_ERROR(store.Validate());
  return store;
}

std::vector<std::string> Store::ClientNames(absl::Span<const int64_t> wanted) const {
  const std::vector<std::string_view> all = absl::StrSplit(client_names_.bytes(), '\n');
  const bool named = !client_names_.bytes().empty() && std::ssize(all) == clients();
  std::vector<std::string> names;
  for (const int64_t client : wanted)
    names.push_back(named ? std::string(all[client]) : absl::StrCat(client));
  return names;
}

absl::StatusOr<TensorFile> Store::Load(const std::string& hash, const BlobStore& blobs) {
  ASSIGN_OR_RETURN(MappedFile file, blobs.Map(hash));
  return Prefixed(absl::StrCat("blob ", hash, " in ", blobs.root().string()),
                  ParseSafetensors(files_.emplace_back(std::move(file)).bytes()));
}

absl::Status Store::Validate() {
  if (clients() < 1 || !AreOffsets(client_offsets_, clients(), std::ssize(client_rows_))) {
    return Damaged("client offsets");
  }
  if (has_local_tests() ? !AreOffsets(local_test_offsets_, clients(), std::ssize(local_test_rows_))
                        : !local_test_rows_.empty()) {
    return Damaged("local test offsets");
  }
  if (!RowsLieIn(client_rows_, train_) || !RowsLieIn(validation_rows_, train_) ||
      !RowsLieIn(test_rows_, test_) || !RowsLieIn(local_test_rows_, test_)) {
    return Damaged("rows");
  }
  const int64_t features = train_.features;
  if (ElementCount(example_shape_) != features || std::ssize(feature_shift_) != features ||
      std::ssize(feature_scale_) != features ||
      (test_.rows > 0 && (test_.features != features || test_.targets != train_.targets))) {
    return Damaged("shapes");
  }
  for (int64_t client = 0; client < clients(); ++client) {
    largest_client_ = std::max(largest_client_, ClientSize(client));
  }
  return absl::OkStatus();
}

Store Store::Pooled() const {
  Store copy = *this;
  const auto offsets =
      std::make_shared<std::vector<int64_t>>(client_offsets_.size(), client_offsets_.back());
  offsets->front() = 0;
  copy.replacements_.push_back(offsets);
  copy.client_offsets_ = *offsets;
  copy.largest_client_ = offsets->back();
  return copy;
}

Store Store::WithTrainingTargets(std::vector<float> y) const {
  Store copy = *this;
  const auto targets = std::make_shared<std::vector<float>>(std::move(y));
  copy.replacements_.push_back(targets);
  copy.train_.y = *targets;
  return copy;
}

}  // namespace fedflock
