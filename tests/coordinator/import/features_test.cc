#include <gmock/gmock.h>

#include <cmath>

#include "common/random.h"
#include "coordinator/import/derived_tables.h"
#include "tests/coordinator/import/import_fixture.h"
#include "tests/coordinator/import/sample_files.h"

namespace fedflock {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

using Features = ImportTest;

// A row as the model sees it.
std::vector<float> Seen(const Store& store, const Table& table, int64_t row) {
  std::vector<float> values(table.features);
  CopyFeatures(table, row, absl::MakeSpan(values));
  for (size_t f = 0; f < values.size(); ++f) {
    values[f] = (values[f] - store.feature_shift()[f]) * store.feature_scale()[f];
  }
  return values;
}

// Of random bytes, with the labels 0, 1, 0, ...
std::string Images(int rows, int features) {
  RandomStream random(rows, Purpose::kSample);
  std::vector<uint8_t> x(static_cast<size_t>(rows) * features);
  for (uint8_t& value : x) value = random.Bits();
  std::vector<float> y(rows);
  for (int row = 1; row < rows; row += 2) y[row] = 1;
  return Npz({{"x", Npy("|u1", absl::StrCat(rows, ",", features), x)},
              {"y", Npy("<f4", absl::StrCat(rows, ","), y)}});
}

TEST_F(Features, InvertGivesOneMinusEach) {
  const std::string keys = kOneClient + "invert: true divide_by: 10 ";
  const Store plain = OpenFile("2,5,0\n8,5,1\n", keys);
  EXPECT_THAT(Seen(plain, plain.train(), 0), Pointwise(FloatEq(), {0.8F, 0.5F}));
  const Store standard = OpenFile("2,5,0\n8,5,1\n", keys + "standardize: true");
  EXPECT_THAT(Seen(standard, standard.train(), 0), ElementsAre(1, 0));
}

TEST_F(Features, NoiseRisesFromNoneToSigmaAsTheModelSeesIt) {
  // More values than one piece of a derived table.
  Write("file", Images(600, 500));
  for (const char* scaling : {"", "standardize: true invert: true"}) {
    const std::string keys = absl::StrCat("train: 'file' test_fraction: 0.1 ", scaling);
    const Store clean = Open(keys + " partition { iid { clients: 3 } }");
    const Store noisy = Open(keys + " partition { noise { clients: 3 sigma: 0.2 } }");
    ASSERT_EQ(noisy.train_rows(), clean.train_rows());
    EXPECT_EQ(noisy.train().y, clean.train().y);
    const auto deviation = [&](absl::Span<const int32_t> rows) {
      double squares = 0;
      for (const int32_t row : rows) {
        const std::vector<float> with = Seen(noisy, noisy.train(), row);
        const std::vector<float> without = Seen(clean, clean.train(), row);
        for (int f = 0; f < 500; ++f) squares += std::pow(with[f] - without[f], 2);
      }
      return std::sqrt(squares / 500 / rows.size());
    };
    EXPECT_EQ(deviation(noisy.test_rows()), 0);
    EXPECT_EQ(deviation(noisy.ClientRows(0)), 0);
    EXPECT_NEAR(deviation(noisy.ClientRows(1)), 0.1, 0.001);
    EXPECT_NEAR(deviation(noisy.ClientRows(2)), 0.2, 0.002);
  }
  EXPECT_THAT(Error("train: 'file' partition { noise { clients: 2 sigma: 1e38 } }"),
              HasSubstr("noise that fits float32"));
}

TEST_F(Features, ReconstructMakesWhatTheModelSeesItsTargets) {
  Write("file", Images(7, 3));
  Write("test", Images(5, 3));
  for (const char* more :
       {"invert: true partition { classes { clients: 2 classes_per_client: 1 } }",
        "standardize: true partition { noise { clients: 2 } }"}) {
    const Store store = Open(absl::StrCat("train: 'file' test: 'test' reconstruct: true ", more));
    for (const Table* table : {&store.train(), &store.test()}) {
      for (int64_t row = 0; row < table->rows; ++row) {
        EXPECT_THAT(table->Targets(row), Pointwise(FloatEq(), Seen(store, *table, row)));
      }
    }
  }
}

TEST_F(Features, ADerivedTableIsMadeOnceAndAgainIfDamaged) {
  Write("file", Images(8, 3));
  const std::string keys = "train: 'file' partition { noise { clients: 2 } }";
  const std::string hash = Import(keys).value().ref.train();
  const fs::path blob = blobs_.root() / "blobs" / hash;
  // Writing the blob anew would part it from this link.
  fs::create_hard_link(blob, folder_ / "link");
  EXPECT_EQ(Import(keys).value().ref.train(), hash);
  EXPECT_EQ(fs::hard_link_count(blob), 2);

  const fs::path record = fs::directory_iterator(blobs_.root() / "derived")->path();
  for (const fs::path& damaged : {blob, record}) {
    ASSERT_EQ(WriteFileAtomically(damaged, "damaged"), absl::OkStatus());
    EXPECT_EQ(Import(keys).value().ref.train(), hash);
    EXPECT_TRUE(blobs_.Contains(hash));
  }
  EXPECT_NE(Import(keys, 2).value().ref.train(), hash);
  EXPECT_NE(Import(keys + " divide_by: 2").value().ref.train(), hash);
  Write("file", Images(8, 4));
  EXPECT_NE(Import(keys).value().ref.train(), hash);
}

TEST_F(Features, ImputationFillsBothTablesFromTheTrainingOne) {
  // The second feature has no value, and the third lacks one only in the test table.
  Write("file", "1,?,1,0\n2,?,1,0\n?,?,4,0\n4,?,1,0\n13,?,3,0\n");
  Write("test", "?,?,?,0\n100,7,100,0\n");
  const std::string keys = kOneClient + "train: 'file' test: 'test' impute: ";
  const std::tuple<const char*, float, float> cases[] = {
      {"mean", 5, 2}, {"median", 3, 1}, {"zero", 0, 0}};
  for (const auto& [method, first, third] : cases) {
    const Store store = Open(keys + method);
    EXPECT_THAT(Seen(store, store.train(), 2), ElementsAre(first, 0, 4)) << method;
    EXPECT_THAT(Seen(store, store.test(), 0), ElementsAre(first, 0, third)) << method;
    EXPECT_THAT(Seen(store, store.test(), 1), ElementsAre(100, 7, 100)) << method;
  }
  const Store store = Open(keys + "mean standardize: true");
  EXPECT_THAT(Seen(store, store.test(), 0), Each(0));
  EXPECT_EQ(Import(keys + "mean").value().missing_values, 9);
  EXPECT_THAT(Error(keys + "refuse"), HasSubstr("`impute: refuse`"));
}

TEST_F(Features, HeldOutRowsHaveNoSayInHowTrainingRowsAreSeen) {
  constexpr int kRows = 60;
  // A table in which the rows of `spoiled` have other values, and other ones missing.
  const auto table = [](int64_t seed, const std::vector<int32_t>& spoiled) {
    std::string text;
    for (int row = 0; row < kRows; ++row) {
      const bool spoil = std::ranges::contains(spoiled, row);
      RandomStream random(seed, Purpose::kSample, {row, spoil});
      for (int feature = 0; feature < 3; ++feature) {
        const std::string value = absl::StrCat(random.Below(100) + (spoil ? 5000 : 0));
        absl::StrAppend(&text, row > 0 && random.Below(4) == 0 ? "?" : value, ",");
      }
      absl::StrAppend(&text, row % 2, "\n");
    }
    return text;
  };
  int64_t seed = 0;
  for (const char* split : {"rows", "each_client", "clients"}) {
    for (const char* method : {"mean", "median"}) {
      const std::string keys = absl::StrCat(
          "train: 'file' partition { iid { clients: 5 } } standardize: true test_fraction: 0.2 ",
          "validation_fraction: 0.2 split_by: ", split, " impute: ", method);
      Write("file", table(++seed, {}));
      const Store before = Open(keys, seed);
      std::vector<int32_t> held(before.test_rows().begin(), before.test_rows().end());
      held.insert(held.end(), before.validation_rows().begin(), before.validation_rows().end());
      Write("file", table(seed, held));
      const Store after = Open(keys, seed);
      for (const int32_t row : before.train_rows()) {
        EXPECT_EQ(Seen(after, after.train(), row), Seen(before, before.train(), row)) << keys;
      }
      for (const int32_t row : held) {
        EXPECT_THAT(Seen(after, after.test(), row), Each(FloatNear(0, 1000))) << keys;
      }
    }
  }
}

}  // namespace
}  // namespace fedflock
