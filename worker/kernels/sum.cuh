#pragma once

#include "worker/kernels/arguments.h"
#include "worker/kernels/floats.cuh"

// The exact sum of clients' results, and the server's step. A thread takes four floats at a time.
namespace fedflock::kernels {

struct SumKernel {
  using Arguments = SumArguments;

  static FEDFLOCK_INLINE int TensorAt(const Arguments& arguments, int64_t index) {
    return arguments.tensor_of_line[index / 16];
  }
};

// The clients are dealt to the grid's rows, here and in `AddClients`.
struct FindDiverged : SumKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    const int64_t index = int64_t{ThreadInRow()} * 4;
    if (index >= arguments.float_size) return;
    FEDFLOCK_UNROLL_SOME
    for (int client = GridRow(); client < arguments.client_count; client += GridRows()) {
      const Floats<4> zeros = Floats<4>::Load(arguments.clients[client], index) * 0;
      if (zeros[0] + zeros[1] + zeros[2] + zeros[3] != 0)
        arguments.diverged[arguments.positions[client]] = 1;
    }
  }
};

struct AddClients : SumKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    const int64_t index = int64_t{ThreadInRow()} * 4;
    if (index >= arguments.float_size) return;
    const int tensor = TensorAt(arguments, index);
    const double scale = arguments.scales[tensor];
    const double bound = arguments.bounds[tensor];
    const Floats<4> base = arguments.sums_gradients || index >= arguments.parameter_size
                               ? Floats<4>{}
                               : Floats<4>::Load(arguments.model, index);
    uint64_t sums[4] = {};
    int64_t total_weight = 0;
    bool fits = true;
    FEDFLOCK_UNROLL_SOME
    for (int client = GridRow(); client < arguments.client_count; client += GridRows()) {
      const Floats<4> values = Floats<4>::Load(arguments.clients[client], index);
      const int64_t position = arguments.positions[client];
      const bool counts = arguments.diverged[position] == 0;
      const int64_t weight = arguments.weights[position];
      total_weight += counts ? weight : 0;
      FEDFLOCK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const double change = counts ? static_cast<double>(values[i]) - base[i] : 0;
        fits &= fabs(change) < bound;
        // What an overflow adds is never used: the round is redone.
        sums[i] += Nearest(change * (scale * static_cast<double>(weight)));
      }
    }
    FEDFLOCK_UNROLL
    for (int i = 0; i < 4; ++i)
      AtomicAdd(arguments.sums + index + i, static_cast<int64_t>(sums[i]));
    if (index == 0) AtomicAdd(arguments.weight, total_weight);
    if (!fits) arguments.overflows[tensor] = 1;
  }
};

template <int kKind>
struct ServerStep : SumKernel {
  static FEDFLOCK_INLINE void Run(const Arguments& arguments) {
    bool steps = *arguments.weight > 0;
    for (int tensor = 0; tensor < arguments.tensors; ++tensor) {
      steps &= arguments.overflows[tensor] == 0;
      if (ThreadInRow() == 0) arguments.overflowed[tensor] = arguments.overflows[tensor] != 0;
    }
    if (ThreadInRow() == 0) *arguments.stepped = steps;

    uint32_t checksum = 0;
    for (int64_t index = int64_t{ThreadInRow()} * 4; index < arguments.float_size;
         index += ThreadsInRow() * 4) {
      Floats<4> values = Floats<4>::Load(arguments.model, index);
      if (steps) {
        values = Stepped(arguments, index, values);
        values.Store(arguments.model, index);
      }
      uint32_t magnitude = 0;
      FEDFLOCK_UNROLL
      for (int i = 0; i < 4; ++i) {
        checksum += BitsOf(values[i]);
        // Without its sign, a float's bits are in its order, with those of a NaN last.
        magnitude = Max(magnitude, BitsOf(values[i]) & 0x7fffffff);
      }
      uint32_t* largest = arguments.magnitudes + TensorAt(arguments, index);
      if (magnitude > *largest) AtomicMax(largest, magnitude);
    }
    FEDFLOCK_UNROLL
    for (int mask = 1; mask < kWarpSize; mask *= 2) checksum += Exchange(checksum, mask);
    if (Lane() == 0) AtomicAdd(arguments.checksum, checksum);
  }

 private:
  static FEDFLOCK_INLINE Floats<4> Stepped(const Arguments& arguments, int64_t index,
                                           Floats<4> values) {
    const double weight =
        arguments.denominator == 0 ? static_cast<double>(*arguments.weight) : arguments.denominator;
    const double factor = 1 / (arguments.scales[TensorAt(arguments, index)] * weight);
    const auto means = Floats<4>::Of([&](int i) {
      return static_cast<float>(static_cast<double>(arguments.sums[index + i]) * factor);
    });
    if (index >= arguments.parameter_size) return means;
    const auto load = [&](const float* moment) {
      return moment == nullptr ? Floats<4>{} : Floats<4>::Load(moment, index);
    };
    Floats<4> first = load(arguments.first_moment);
    Floats<4> second = load(arguments.second_moment);
    const float gain = arguments.sums_gradients ? arguments.gain : -arguments.gain;
    FEDFLOCK_UNROLL
    for (int i = 0; i < 4; ++i) {
      Descend<static_cast<UpdateRule::Kind>(kKind)>(arguments.rule, arguments.size, means[i] * gain,
                                                    values.at[i], first.at[i], second.at[i]);
    }
    if (arguments.first_moment != nullptr) first.Store(arguments.first_moment, index);
    if (arguments.second_moment != nullptr) second.Store(arguments.second_moment, index);
    return values;
  }
};

}  // namespace fedflock::kernels
