#include "common/methods.h"

#include <algorithm>
#include <cmath>

#include "common/protocol.h"
#include "common/random.h"
#include "common/user_method.h"

namespace fedflock {
namespace {

constexpr int64_t kFloatBytes = 4;
constexpr int64_t kIndexBytes = 4;

bool IsSharedParameter(const pb::StateTensor& tensor) {
  return tensor.role() == pb::StateTensor::PARAMETER && !tensor.is_private() && !tensor.is_frozen();
}

int64_t UpdateBytes(const pb::Compression& compression, const pb::ModelGraph& model) {
  if (compression.has_top_k()) {
    // The places go as a list or as a bit for each value, whichever is shorter.
    const int64_t kept = KeptValues(compression.top_k(), model);
    return kept * kFloatBytes + std::min(kept * kIndexBytes, CeilDiv(SharedValues(model), 8));
  }
  int64_t bytes = 0;
  for (const pb::StateTensor& tensor : model.state()) {
    if (!IsSharedParameter(tensor)) continue;
    const int64_t values = ElementCount(tensor.shape());
    const bool quantized =
        compression.has_quantize() && values >= compression.quantize().min_values();
    // The least and the largest value go with the levels.
    bytes += quantized ? CeilDiv(values * compression.quantize().bits(), 8) + 2 * kFloatBytes
                       : values * kFloatBytes;
  }
  return bytes;
}

}  // namespace

bool HasGlobalModel(const pb::Federated& federated) {
  return !federated.algorithm().has_local() && federated.private_layers().empty();
}

bool HasPersonalModels(const pb::Federated& federated) {
  return federated.algorithm().has_ditto() || !HasGlobalModel(federated);
}

int64_t ClientStates(const pb::Federated& federated, const pb::ModelGraph& model) {
  const pb::Compression& compression = federated.compression();
  return int{HasPersonalModels(federated)} + int{federated.algorithm().has_scaffold()} +
         int{compression.has_top_k() && compression.top_k().error_feedback()} +
         std::ranges::count(model.method().state(), pb::UserMethod::State::client,
                            &pb::UserMethod::State::kind);
}

bool NeedsEveryUpdate(const pb::Federated& federated, const pb::ModelGraph& model) {
  return federated.has_aggregator() &&
         (!federated.aggregator().has_mean() || HasFunction(model.method(), "aggregate"));
}

bool IsPersonal(const pb::Federated& federated, const pb::StateTensor& tensor) {
  return !tensor.is_frozen() && (tensor.is_private() || federated.algorithm().has_ditto());
}

pb::ModelGraph PersonalPart(const pb::Federated& federated, const pb::ModelGraph& model) {
  pb::ModelGraph part;
  for (const pb::StateTensor& tensor : model.state()) {
    if (IsPersonal(federated, tensor)) *part.add_state() = tensor;
  }
  return part;
}

int64_t SharedValues(const pb::ModelGraph& model) {
  int64_t values = 0;
  for (const pb::StateTensor& tensor : model.state())
    values += IsSharedParameter(tensor) ? ElementCount(tensor.shape()) : 0;
  return values;
}

int64_t KeptValues(const pb::Compression::TopK& options, const pb::ModelGraph& model) {
  return ShareRoundedUp(options.fraction(), SharedValues(model));
}

RoundTrip RoundTripOf(const pb::Federated& federated, const pb::ModelGraph& model) {
  if (federated.algorithm().has_pooled()) return {};
  const int64_t parameters = SharedValues(model) * kFloatBytes;
  // These go both ways as they are.
  int64_t others = federated.algorithm().has_scaffold() ? parameters : 0;
  for (const pb::StateTensor& tensor : model.state()) {
    if (tensor.is_private() || tensor.role() == pb::StateTensor::PARAMETER) continue;
    others += ElementCount(tensor.shape()) *
              (tensor.role() == pb::StateTensor::INTEGER_BUFFER ? 8 : kFloatBytes);
  }
  RoundTrip trip{parameters + others, UpdateBytes(federated.compression(), model) + others};
  const pb::UserMethod& method = model.method();
  for (const pb::UserMethod::State& state : method.state()) {
    const int64_t bytes =
        state.is_vector() ? parameters : ElementCount(state.shape()) * kFloatBytes;
    const bool clients_read = Reads(FindFunction(method, "correct"), state.name()) ||
                              Reads(FindFunction(method, "send"), state.name());
    if (state.kind() == pb::UserMethod::State::server && clients_read) trip.down += bytes;
    if (IsMessage(state)) trip.up += bytes;
  }
  return trip;
}

int64_t UpdatesPerRound(const pb::Experiment& experiment, int64_t clients) {
  const pb::Algorithm& algorithm = experiment.federated().algorithm();
  return algorithm.has_fedbuff() ? algorithm.fedbuff().buffer() : CohortSize(experiment, clients);
}

int64_t ClientsWithRows(const Store& store) {
  int64_t count = 0;
  for (int64_t client = 0; client < store.clients(); ++client)
    count += store.ClientSize(client) > 0 ? 1 : 0;
  return count;
}

std::vector<int64_t> Attackers(const pb::Experiment& experiment, int64_t clients) {
  // A kind that is not chosen reads as 0.
  const pb::Attack& attack = experiment.attack();
  const double fraction =
      attack.flip_labels().fraction() + attack.flip_sign().fraction() + attack.scale().fraction();
  return RandomStream(experiment.seed(), Purpose::kAttackers)
      .Distinct(std::llround(fraction * static_cast<double>(clients)), clients);
}

bool HasTwoClasses(const pb::Model& options, const pb::ModelGraph& model, const Store& store) {
  if (model.output_shape_size() != 1 || store.train().targets != 1) return false;
  if (options.loss() == pb::Model::bce_with_logits) return true;
  return options.loss() == pb::Model::cross_entropy && model.output_shape(0) == 2 &&
         std::ranges::all_of(store.test().y, [&](float label) {
           return (label == 0 || label == 1) &&
                  !(options.has_ignore_label() &&
                    label == static_cast<float>(options.ignore_label()));
         });
}

Store WithFlippedLabels(const pb::Experiment& experiment, const Store& store) {
  const Table& table = store.train();
  const pb::Model& model = experiment.model();
  const auto padding =
      static_cast<float>(model.has_ignore_label() ? model.ignore_label() : kUsualPadding);
  const auto counts = [&](float label) {
    return label != padding || model.loss() == pb::Model::mse;
  };
  float least = INFINITY;
  float largest = -INFINITY;
  for (const int32_t row : store.train_rows()) {
    for (const float label : table.Targets(row)) {
      if (!counts(label)) continue;
      least = std::min(least, label);
      largest = std::max(largest, label);
    }
  }
  std::vector<float> y(table.y.begin(), table.y.end());
  for (const int64_t client : Attackers(experiment, store.clients())) {
    for (const int32_t row : store.ClientRows(client)) {
      for (float& label : absl::MakeSpan(y).subspan(row * table.targets, table.targets)) {
        if (counts(label)) label = static_cast<float>(double{least} + largest - label);
      }
    }
  }
  return store.WithTrainingTargets(std::move(y));
}

absl::StatusOr<Store> OpenTrainingStore(const pb::Experiment& experiment, const pb::StoreRef& ref,
                                        const BlobStore& blobs) {
  ASSIGN_OR_RETURN(Store store, Store::Open(ref, blobs));
  return experiment.federated().algorithm().has_pooled() ? store.Pooled() : store;
}

}  // namespace fedflock
