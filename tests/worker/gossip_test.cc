#include <ATen/ops/full.h>

#include <algorithm>
#include <numeric>

#include "common/random.h"
#include "tests/worker/devices.h"
#include "worker/gossip/learner_merges.h"
#include "worker/gossip/paged_matrix.h"

namespace fedflock {
namespace {

TEST(CheapestAssignment, IsAsCheapAsTheBestPermutation) {
  RandomStream random(1, Purpose::kShuffle);
  for (int trial = 0; trial < 300; ++trial) {
    const int size = 1 + trial % 6;
    std::vector<double> costs(static_cast<size_t>(size) * size);
    // Few values make ties.
    for (double& cost : costs) cost = static_cast<double>(random.Below(trial % 4 < 2 ? 3 : 1000));
    const auto total = [&](const std::vector<int32_t>& columns) {
      double sum = 0;
      for (int row = 0; row < size; ++row) sum += costs[row * size + columns[row]];
      return sum;
    };
    std::vector<int32_t> columns(size);
    std::iota(columns.begin(), columns.end(), 0);
    const std::vector<int32_t> found = CheapestAssignment(costs, size);
    ASSERT_TRUE(std::ranges::is_permutation(found, columns));
    do {
      ASSERT_LE(total(found), total(columns));
    } while (std::ranges::next_permutation(columns).found);
  }
}

class PagedMatrixTest : public DeviceTest {};
INSTANTIATE_ON_DEVICES(PagedMatrixTest);

TEST_P(PagedMatrixTest, ReadsWhatWasLastWrittenWhereverItLies) {
  constexpr int kRows = 12;
  constexpr int kColumns = 1 << 16;
  for (const int device_rows : {0, 5, kRows}) {
    PagedMatrix matrix(device_rows, kColumns, device());
    RandomStream random(device_rows, Purpose::kShuffle);
    std::vector<float> expected;
    std::vector<int32_t> rows;
    for (int step = 0; step < 40; ++step) {
      // It grows while writes are under way.
      if (rows.size() < kRows) {
        rows.insert(rows.begin(), static_cast<int32_t>(rows.size()));
        expected.push_back(0);
        ASSERT_TRUE(matrix.Reserve(std::ssize(rows)).ok());
      }
      const auto written = absl::MakeConstSpan(rows).subspan(0, 3);
      std::vector<float> values;
      for (const int32_t row : written)
        values.push_back(expected[row] = static_cast<float>(100 * step + row));
      matrix.Write(written, UploadAll(values, device()).unsqueeze(1).repeat({1, kColumns}));

      random.Shuffle(absl::MakeSpan(rows));
      const at::Tensor read = matrix.Read({rows.back(), rows.front(), rows.back()}).cpu();
      for (const auto& [place, row] :
           {std::pair(0, rows.back()), {1, rows.front()}, {2, rows.back()}})
        ASSERT_TRUE(read[place].equal(at::full({kColumns}, expected[row]))) << step;
    }
  }
}

}  // namespace
}  // namespace fedflock
