#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/crc/crc32c.h"
#include "absl/synchronization/mutex.h"
#include "worker/federated/aggregator.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// Threads share partial sums where one each would take more than this.
constexpr int64_t kPartialSumBytes = int64_t{512} << 20;
// Floats in a piece of work. Its gradient stays in the first-level cache.
constexpr int64_t kChunkFloats = 4096;
// Waking a thread pays only for this many pieces.
constexpr int64_t kChunksPerThread = 16;

struct Chunk {
  size_t tensor;
  int64_t offset;
  int64_t size;
};

class HostAggregator final : public Aggregator {
 public:
  HostAggregator(const AggregatorOptions& options, ModelState start, ThreadPool& pool)
      : options_(options),
        places_(options.layout.places()),
        fields_(options.layout, options.rank, options.ranks),
        pool_(pool),
        model_(std::move(start)),
        floats_(model_.floats.data_ptr<float>()),
        partials_(std::clamp<int64_t>(kPartialSumBytes / (fields_.size * 8), 1, pool.size())) {
    const UpdateRule& rule = options.server_rule;
    const int64_t parameters = options.layout.parameter_size();
    if (rule.moments() > 0) first_moment_.resize(parameters);
    if (rule.moments() > 1) second_moment_.resize(parameters, rule.initial_second_moment);
    for (size_t tensor = 0; tensor < places_.size(); ++tensor) {
      const TensorPlace& place = places_[tensor];
      for (int64_t done = 0; !place.is_integer() && done < place.extent; done += kChunkFloats) {
        chunks_.push_back(
            {tensor, place.offset + done, std::min(kChunkFloats, place.extent - done)});
      }
    }
    partials_[0].sums.resize(fields_.size);
  }

  const ModelState& model() const override { return model_; }

  std::vector<at::Tensor> Moments() override {
    std::vector<at::Tensor> moments;
    for (FloatBuffer* moment : {&first_moment_, &second_moment_}) {
      if (!moment->empty())
        moments.push_back(HostView(moment->data(), {std::ssize(*moment)}, at::kFloat));
    }
    return moments;
  }

  void Begin(const SumPlan& plan) override {
    if (std::exchange(unfinished_, true)) {
      // The last attempt did not reach its step. It may have run out of memory, so the other
      // threads' sums are freed too.
      std::ranges::fill(partials_[0].sums, 0);
      for (Partial& partial : absl::MakeSpan(partials_).subspan(1))
        AlignedBuffer<int64_t>().swap(partial.sums);
    }
    plan_ = plan;
    diverged_.assign(plan.weights.size(), 0);
    for (Partial& partial : partials_) ClearFields(partial);
  }

  void Add(int thread, const Positions& positions, const ModelState& states) override {
    for (int64_t i = 0; i < std::ssize(positions.host); ++i) {
      AddOne(partials_[thread % partials_.size()], positions.host[i],
             states.floats.const_data_ptr<float>() + i * options_.layout.float_size(),
             states.integers.const_data_ptr<int64_t>() + i * options_.layout.integer_size());
    }
  }

  absl::StatusOr<at::Tensor> LocalSum() override {
    int64_t* total = partials_[0].sums.data();
    std::vector<int64_t*> others;
    for (Partial& partial : absl::MakeSpan(partials_).subspan(1)) {
      if (partial.sums.empty()) continue;
      int64_t* other = others.emplace_back(partial.sums.data());
      kernels_.MoveSums(other + fields_.weight, total + fields_.weight,
                        fields_.integers - fields_.weight);
      KeepMaxima(other + fields_.own_integers, total + fields_.own_integers);
    }
    if (!others.empty()) {
      RETURN_IF_ERROR(ForEachChunk([&](size_t /*index*/, const Chunk& chunk) {
        for (int64_t* other : others)
          kernels_.MoveSums(other + chunk.offset, total + chunk.offset, chunk.size);
      }));
    }
    return at::from_blob(total, {fields_.size}, at::kLong);
  }

  absl::Status Step(StepSize<float> size, Averaging averaging) override {
    int64_t* total = partials_[0].sums.data();
    if (averaging.denominator == 0)
      averaging.denominator = static_cast<double>(total[fields_.weight]);
    StepOutcome outcome{.magnitudes = std::vector<float>(places_.size())};
    for (int64_t tensor = 0; tensor < std::ssize(places_); ++tensor) {
      if (total[fields_.overflows + tensor] > 0) outcome.overflowed_tensors.push_back(tensor);
    }
    for (int64_t position = 0; position < std::ssize(diverged_); ++position) {
      if (diverged_[position] != 0) outcome.diverged.push_back(position);
    }
    outcome.stepped = total[fields_.weight] > 0 && outcome.overflowed_tensors.empty();
    if (outcome.stepped) {
      TakeIntegers(total);
    } else {
      std::fill_n(total, fields_.weight, 0);
    }

    std::vector<float> magnitudes(chunks_.size());
    std::vector<absl::crc32c_t> checksums(chunks_.size());
    RETURN_IF_ERROR(ForEachChunk([&](size_t index, const Chunk& chunk) {
      if (outcome.stepped) StepChunk(chunk, total, size, averaging);
      const float* values = floats_ + chunk.offset;
      magnitudes[index] = kernels_.LargestChange(values, nullptr, chunk.size);
      if (options_.ranks > 1)
        checksums[index] =
            absl::ComputeCrc32c(BytesOf<float>({values, static_cast<size_t>(chunk.size)}));
    }));
    for (size_t index = 0; index < chunks_.size(); ++index) {
      float& largest = outcome.magnitudes[chunks_[index].tensor];
      largest = std::isnan(magnitudes[index]) ? INFINITY : std::max(largest, magnitudes[index]);
      outcome.checksum += static_cast<uint32_t>(checksums[index]);
    }
    outcome_ = std::move(outcome);
    unfinished_ = false;
    return absl::OkStatus();
  }

  StepOutcome Outcome() override { return outcome_; }

 private:
  // In the form of `SumLayout`, or empty until a thread needs it. The mutex guards it while clients
  // train; between rounds only thread 0 is at work.
  struct Partial {
    absl::Mutex mutex;
    AlignedBuffer<int64_t> sums;
  };

  void ClearFields(Partial& partial) const {
    if (partial.sums.empty()) return;
    std::fill(partial.sums.begin() + fields_.weight, partial.sums.end(), 0);
    std::fill_n(partial.sums.begin() + fields_.own_integers, options_.layout.integer_size(),
                INT64_MIN);
  }

  void KeepMaxima(const int64_t* values, int64_t* maxima) const {
    for (int64_t i = 0; i < options_.layout.integer_size(); ++i)
      maxima[i] = std::max(maxima[i], values[i]);
  }

  const float* BaseOf(const TensorPlace& place) const {
    const bool as_change = place.role == pb::StateTensor::PARAMETER && !options_.sums_gradients;
    return as_change ? floats_ + place.offset : nullptr;
  }

  void AddOne(Partial& partial, int64_t position, const float* floats, const int64_t* integers) {
    std::vector<int64_t> too_large;
    for (int64_t tensor = 0; tensor < std::ssize(places_); ++tensor) {
      const TensorPlace& place = places_[tensor];
      if (place.is_integer()) continue;
      const float largest =
          kernels_.LargestChange(floats + place.offset, BaseOf(place), place.extent);
      if (!std::isfinite(largest)) {
        diverged_[position] = 1;
        return;
      }
      if (largest >= plan_.bounds[tensor]) too_large.push_back(tensor);
    }

    const absl::MutexLock lock(partial.mutex);
    if (partial.sums.empty()) {
      partial.sums.resize(fields_.size);
      ClearFields(partial);
    }
    int64_t* sums = partial.sums.data();
    for (const int64_t tensor : too_large) sums[fields_.overflows + tensor] = 1;
    if (!too_large.empty()) return;
    const int64_t weight = plan_.weights[position];
    for (size_t tensor = 0; tensor < places_.size(); ++tensor) {
      const TensorPlace& place = places_[tensor];
      if (place.is_integer()) continue;
      kernels_.AddRounded(floats + place.offset, BaseOf(place),
                          plan_.scales[tensor] * static_cast<double>(weight), sums + place.offset,
                          place.extent);
    }
    sums[fields_.weight] += weight;
    KeepMaxima(integers, sums + fields_.own_integers);
  }

  void TakeIntegers(const int64_t* total) {
    const int64_t count = options_.layout.integer_size();
    auto* integers = model_.integers.data_ptr<int64_t>();
    std::fill_n(integers, count, INT64_MIN);
    for (int rank = 0; rank < options_.ranks; ++rank)
      KeepMaxima(total + fields_.integers + rank * count, integers);
  }

  void StepChunk(const Chunk& chunk, int64_t* total, StepSize<float> size, Averaging averaging) {
    const TensorPlace& place = places_[chunk.tensor];
    const double to_mean = 1 / (plan_.scales[chunk.tensor] * averaging.denominator);
    float* values = floats_ + chunk.offset;
    if (place.role == pb::StateTensor::FLOAT_BUFFER) {
      return kernels_.TakeSums(total + chunk.offset, to_mean, values, chunk.size);
    }
    std::array<float, kChunkFloats> gradient;
    kernels_.TakeSums(total + chunk.offset,
                      averaging.gain * (options_.sums_gradients ? to_mean : -to_mean),
                      gradient.data(), chunk.size);
    const auto at_chunk = [&](FloatBuffer& moment) {
      return moment.empty() ? nullptr : &moment[chunk.offset];
    };
    kernels_.Step(options_.server_rule, size, gradient.data(), values, at_chunk(first_moment_),
                  at_chunk(second_moment_), chunk.size);
  }

  absl::Status ForEachChunk(absl::FunctionRef<void(size_t, const Chunk&)> work) {
    return pool_.ForEach(
        std::ssize(chunks_), [&](int /*thread*/, int64_t index) { work(index, chunks_[index]); },
        static_cast<int>(CeilDiv(std::ssize(chunks_), kChunksPerThread)));
  }

  const AggregatorOptions options_;
  const std::vector<TensorPlace>& places_;
  const SumLayout fields_;
  const FlatKernels& kernels_ = FlatKernels::Get();
  ThreadPool& pool_;
  std::vector<Chunk> chunks_;
  const ModelState model_;
  float* const floats_;
  FloatBuffer first_moment_;
  FloatBuffer second_moment_;
  std::vector<Partial> partials_;
  SumPlan plan_;
  bool unfinished_ = false;
  StepOutcome outcome_;
  // Bytes and not bits, since threads write them at once.
  std::vector<uint8_t> diverged_;
};

}  // namespace

std::unique_ptr<Aggregator> MakeHostAggregator(const AggregatorOptions& options, ModelState start,
                                               ThreadPool& pool) {
  return std::make_unique<HostAggregator>(options, std::move(start), pool);
}

}  // namespace fedflock
