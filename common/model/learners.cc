#include "common/model/learners.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace fedflock {
namespace {

// With more distinct labels than this, they are not classes.
constexpr size_t kMaxLabels = 1000;
// Item numbers are floats in the store.
constexpr float kMaxItems = 0x1p24F;

pb::StateTensor& AddTensor(std::string_view name, const Shape& shape, pb::ModelGraph& model) {
  pb::StateTensor& tensor = *model.add_state();
  tensor.set_name(name);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  return tensor;
}

// It stops once there are more than `kMaxLabels`.
std::set<float> DistinctLabels(const Store& store) {
  std::set<float> labels;
  for (const Table* table : {&store.train(), &store.test()}) {
    for (const float label : table->y) {
      if (labels.size() > kMaxLabels) return labels;
      labels.insert(label);
    }
  }
  return labels;
}

absl::Status BuildFactorisation(int64_t rank, const Store& store, pb::ModelGraph& model) {
  int64_t items = 0;
  for (const Table* table : {&store.train(), &store.test()}) {
    if (table->rows == 0) continue;
    const absl::Span<const float> numbers = table->x.As<float>();
    const auto is_item = [](float item) { return item >= 0 && item < kMaxItems; };
    if (table->x.type != DType::kF32 || table->features != 1 ||
        !std::ranges::all_of(numbers, is_item)) {
      return BadInput("expected ratings, found other data");
    }
    items = std::max(items, static_cast<int64_t>(std::ranges::max(numbers)) + 1);
  }
  float lowest = INFINITY;
  float highest = -INFINITY;
  for (const int32_t row : store.train_rows()) {
    lowest = std::min(lowest, store.train().y[row]);
    highest = std::max(highest, store.train().y[row]);
  }
  // So that first predictions span the range of the ratings.
  const double limit = std::sqrt((double{highest} - lowest) / static_cast<double>(rank));
  AddTensor("item_factors", {items, rank}, model).set_uniform_limit(limit);
  AddTensor("item_bias", {items}, model).set_constant(lowest / 2);
  AddTensor("item_ages", {items}, model).set_role(pb::StateTensor::FLOAT_BUFFER);
  AddTensor("user_factors", {rank}, model).set_uniform_limit(limit);
  AddTensor("user_bias", {1}, model).set_constant(lowest / 2);
  for (const int tensor : {kUserFactors, kUserBias})
    model.mutable_state(tensor)->set_is_private(true);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<pb::ModelGraph> BuildSmallLearner(const pb::ZooModel& name, const Store& store) {
  if (store.train().targets != 1) {
    return BadInput("expected one label a row, found ", store.train().targets, " values");
  }
  pb::ModelGraph model;
  model.add_input_shape(store.train().features);
  // Those of k-means are the nearest centroid and its squared distance.
  model.add_output_shape(name.has_kmeans() ? 2 : 1);
  if (name.has_matrix_factorisation()) {
    RETURN_IF_ERROR(BuildFactorisation(name.matrix_factorisation().rank(), store, model));
    return model;
  }
  const std::set<float> labels = DistinctLabels(store);
  if (labels.size() <= kMaxLabels) model.mutable_labels()->Assign(labels.begin(), labels.end());
  if (name.has_kmeans()) {
    AddTensor("centroids", {name.kmeans().k(), store.train().features}, model).set_uniform_limit(1);
    return model;
  }
  if (labels.size() != 2) {
    return BadInput("expected two different labels, found ",
                    labels.size() > kMaxLabels ? "over " : "", std::min(labels.size(), kMaxLabels));
  }
  AddTensor("weight", {store.train().features}, model);
  return model;
}

}  // namespace fedflock
