#pragma once

#include <vector>

#include "common/random.h"

namespace fedflock {

// Fills `weights` in proportion to a draw from the symmetric Dirichlet distribution. The largest
// is 1, for any `alpha` above 0.
void DrawDirichletWeights(double alpha, RandomStream& random, std::vector<double>& weights);

}  // namespace fedflock
