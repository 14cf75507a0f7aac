#pragma once

#include <cstdint>
#include <functional>

#include "worker/kernels/shapes.h"

namespace fedflock {

// How much of a GPU one product has to fill.
struct Occupancy {
  int64_t slots = 0;
  int multiprocessors = 0;
};

using TilingRule = std::function<kernels::Tiling(const kernels::ProductShape&, Occupancy)>;

// It depends on nothing measured, so a run repeats byte for byte.
kernels::Tiling ChooseTiling(const kernels::ProductShape& shape, Occupancy occupancy);

// `tiling` less what the product cannot use: tiles and blocks larger than it, shared memory for
// operands that are not whole loads, and splits of a max-pool.
kernels::Tiling Fitted(kernels::Tiling tiling, const kernels::ProductShape& shape);

// `tiling` with enough splits for each multiprocessor to have about `warps`.
kernels::Tiling Filling(kernels::Tiling tiling, const kernels::ProductShape& shape,
                        Occupancy occupancy, int warps);

}  // namespace fedflock
