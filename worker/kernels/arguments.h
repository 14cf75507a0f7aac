#pragma once

#include <cstdint>

#include "worker/flat/formulas.h"

// What kernels are launched with. Every pointer is to the device's memory.
namespace fedflock::kernels {

// A matrix with a row for each slot or client. Null where there is none.
template <typename T>
struct Rows {
  T* first = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return first + row * stride; }
};

// The memory of a `ValueShape`, with room for `LayerArguments::batch` examples of each slot.
struct ValueBuffers {
  void* values = nullptr;
  void* gradients = nullptr;
  // For a max-pool: where in its window each value came from.
  uint8_t* choices = nullptr;
  // The two halves of its dropout's key.
  Rows<const int64_t> key;
};

// A grid's row is a slot.
struct LayerArguments {
  // Fields of the `SlotRecord`s.
  Rows<const int64_t> row_count;
  Rows<const float> rate;
  Rows<const int64_t> row_numbers;
  int batch = 0;

  ValueBuffers in;
  ValueBuffers addend;
  ValueBuffers out;
  Rows<const float> weight;
  Rows<const float> bias;
  // They gain `sign` times the rate times each gradient, or with a sign of 0, become the gradient.
  Rows<float> weight_target;
  Rows<float> bias_target;
  float sign = 0;
  // The parts of a split product, or a norm's statistics.
  Rows<float> scratch;

  // For a norm.
  Rows<float> running_mean;
  Rows<float> running_variance;
  float eps = 0;
  float momentum = 0;

  // For the first kernel and the loss. Without a shift and a scale, `examples` has the slots' rows
  // in order, `width` to a slot.
  const void* examples = nullptr;
  const float* shift = nullptr;
  const float* scale = nullptr;
  int width = 0;
  Rows<const float> targets;
  // Each row of the batch adds its loss to its own.
  Rows<double> losses;
};

// As in `SumLayout`, `SumPlan` and `StepOutcome`.
struct SumArguments {
  // For each line of 16 floats.
  const int32_t* tensor_of_line = nullptr;
  int tensors = 0;
  int64_t float_size = 0;
  int64_t parameter_size = 0;
  float* model = nullptr;
  // Whether the parameters' values are summed, and not their changes.
  bool sums_gradients = false;
  const double* scales = nullptr;
  const double* bounds = nullptr;
  int64_t* sums = nullptr;
  int64_t* weight = nullptr;
  int64_t* overflows = nullptr;

  // For adding clients.
  Rows<const float> clients;
  int client_count = 0;
  const int64_t* positions = nullptr;
  const int64_t* weights = nullptr;
  int32_t* diverged = nullptr;

  // For the server's step.
  UpdateRule rule;
  StepSize<float> size{};
  double denominator = 0;
  float gain = 0;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  int32_t* stepped = nullptr;
  uint32_t* checksum = nullptr;
  int32_t* overflowed = nullptr;
  // The bits of each tensor's largest magnitude.
  uint32_t* magnitudes = nullptr;
};

}  // namespace fedflock::kernels
