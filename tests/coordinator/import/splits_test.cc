#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "common/random.h"
#include "coordinator/import/formats/index_file.h"
#include "coordinator/import/ownership.h"
#include "tests/coordinator/import/import_fixture.h"
#include "tests/coordinator/import/sample_files.h"

namespace fedflock {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr int kRows = 200;
constexpr int kSites = 10;

// Row r is at the site "s<r % 10>", and has the feature r and one of 4 labels.
std::string SitesTable() {
  std::string text = "site,x,y\n";
  for (int row = 0; row < kRows; ++row) {
    absl::StrAppend(&text, "s", row % kSites, ",", row, ",", row / kSites % 4, "\n");
  }
  return text;
}

std::vector<int32_t> AllUsedRows(const Store& store) {
  std::vector<int32_t> rows;
  for (const auto part : {store.train_rows(), store.validation_rows(), store.test_rows()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  std::ranges::sort(rows);
  return rows;
}

std::vector<std::string> AllNames(const Store& store) {
  const std::vector<int32_t> clients = NumbersBelow(store.clients());
  return store.ClientNames(std::vector<int64_t>(clients.begin(), clients.end()));
}

std::set<int> SitesOf(absl::Span<const int32_t> rows) {
  std::set<int> sites;
  for (const int32_t row : rows) sites.insert(row % kSites);
  return sites;
}

class Splits : public ImportTest {
 protected:
  void SetUp() override { Write("file", SitesTable()); }

  std::string IndexFile(std::string_view text) {
    Write("index", text);
    return absl::StrCat("partition { file { path: '", (folder_ / "index").string(), "' } } ");
  }

  const std::string table_ = "train: 'file' client: 'site' ";
};

TEST_F(Splits, UseEachRowOnceAndScaleByTheTrainingRowsUnderAnyPartition) {
  std::string ids;
  for (int row = 0; row < kRows; ++row) absl::StrAppend(&ids, row % 7, "\n");
  std::vector<std::string> partitions = {"", IndexFile(ids)};
  for (const char* kind :
       {"iid", "noise", "shards", "dirichlet", "quantity", "classes", "blocks"}) {
    partitions.push_back(absl::StrCat("partition { ", kind, " { clients: 10 } }"));
  }
  for (const std::string& partition : partitions) {
    for (const char* split : {"rows", "each_client", "clients"}) {
      const std::string tested = absl::StrCat(
          table_, partition, " standardize: true test_fraction: 0.2 split_by: ", split);
      const std::string keys = tested + " validation_fraction: 0.1";
      SCOPED_TRACE(keys);
      std::set<std::string> indices;
      for (const int64_t seed : {1, 2, 3}) {
        const pb::StoreRef ref = Import(keys, seed).value().ref;
        EXPECT_EQ(Import(keys, seed).value().ref.DebugString(), ref.DebugString());
        indices.insert(ref.index());
        const Store store = Store::Open(ref, blobs_).value();
        EXPECT_EQ(AllUsedRows(store), NumbersBelow(kRows));
        EXPECT_FALSE(store.validation_rows().empty());
        EXPECT_FALSE(store.test_rows().empty());
        EXPECT_EQ(Open(tested, seed).test_rows(), store.test_rows());
        double sum = 0;
        for (const int32_t row : store.train_rows()) sum += row;
        EXPECT_FLOAT_EQ(store.feature_shift()[0], sum / store.train_rows().size());
      }
      EXPECT_GT(indices.size(), 1);
    }
  }
}

TEST_F(Splits, FractionsAreSharesOfTheWhole) {
  const std::string keys = table_ + "test_fraction: 0.5 validation_fraction: 0.2 split_by: ";
  for (const char* split : {"rows", "each_client", "clients"}) {
    const Store store = Open(keys + split);
    EXPECT_THAT(store.test_rows(), SizeIs(100)) << split;
    EXPECT_THAT(store.validation_rows(), SizeIs(40)) << split;
  }
  const Store store = Open(keys + "each_client");
  for (int client = 0; client < kSites; ++client) EXPECT_EQ(store.ClientSize(client), 6);
  EXPECT_FALSE(store.has_local_tests());
}

TEST_F(Splits, AClientsShareIsThatOfTheDecimalFraction) {
  // In doubles, 20 * (1 - 0.8) is just under 4.
  const Store store = Open(table_ + "test_fraction: 0.8 split_by: each_client");
  EXPECT_THAT(store.test_rows(), SizeIs(16 * kSites));
}

TEST_F(Splits, EachClientKeepsARow) {
  const Store store = Open(table_ + IndexFile("[[0], [1, 2], [3, 4, 5], []]") +
                           "test_fraction: 0.3 validation_fraction: 0.6 split_by: each_client");
  EXPECT_THAT(store.client_offsets(), ElementsAre(0, 1, 2, 3, 3));
  EXPECT_THAT(store.test_rows(), SizeIs(2));
  EXPECT_THAT(store.validation_rows(), SizeIs(1));
}

TEST_F(Splits, HeldOutClientsLeaveWholeAndTheRestKeepTheirNames) {
  const std::string split = "test_fraction: 0.3 validation_fraction: 0.2 split_by: clients ";
  for (const int64_t seed : {1, 2, 3}) {
    const Store store = Open(table_ + split + "local_test: iid", seed);
    ASSERT_EQ(store.clients(), 5);
    EXPECT_THAT(SitesOf(store.test_rows()), SizeIs(3));
    EXPECT_THAT(SitesOf(store.validation_rows()), SizeIs(2));
    const Store blocks = Open(table_ + split + "partition { blocks { clients: 10 } }", seed);
    for (int client = 0; client < 5; ++client) {
      EXPECT_THAT(SitesOf(store.ClientRows(client)), ElementsAre(AllNames(store)[client][1] - '0'));
      EXPECT_THAT(store.LocalTestRows(client), SizeIs(12));
      EXPECT_EQ(AllNames(blocks)[client], absl::StrCat(blocks.ClientRows(client)[0] / 20));
    }
  }
}

TEST_F(Splits, AnEmptyClientIsNeverTheOneHeldOut) {
  const std::string keys =
      table_ + IndexFile("[[], [0], [], [], [1], []]") + "test_fraction: 0.5 split_by: clients";
  for (int64_t seed = 0; seed < 5; ++seed) EXPECT_THAT(Open(keys, seed).test_rows(), SizeIs(1));
}

TEST_F(Splits, OwnTestRowsFollowTheClientsThatStay) {
  Write("test", SitesTable() + "s0,1,1\n");
  const Store store =
      Open(table_ + "test: 'test' local_test: own validation_fraction: 0.4 split_by: clients");
  ASSERT_EQ(store.clients(), 6);
  EXPECT_THAT(store.test_rows(), SizeIs(kRows + 1));
  for (int client = 0; client < 6; ++client) {
    EXPECT_EQ(SitesOf(store.LocalTestRows(client)), SitesOf(store.ClientRows(client)));
  }
}

TEST_F(Splits, OwnTestsSplitBothSetsByClient) {
  const Store store = Open(table_ + "local_test: own test_fraction: 0.25 validation_fraction: 0.5");
  for (int client = 0; client < kSites; ++client) {
    EXPECT_EQ(store.ClientSize(client), 5);
    EXPECT_THAT(store.LocalTestRows(client), SizeIs(5));
    EXPECT_THAT(SitesOf(store.LocalTestRows(client)), ElementsAre(client));
  }
}

TEST_F(Splits, AColumnOrArrayNamesTheClients) {
  const std::string column = "partition { column { name: 'site' } } ";
  const std::string split = "test: 'file' local_test: own validation_fraction: 0.2 ";
  EXPECT_EQ(Import("train: 'file' " + column + split).value().ref.DebugString(),
            Import(table_ + split).value().ref.DebugString());
  const std::string values = Npy<float>("<f4", "3,", {7, 2, 7});
  const Store store = OpenFile(Npz({{"x", values}, {"y", values}, {"site", values}}), column);
  EXPECT_THAT(AllNames(store), ElementsAre("2", "7"));
  EXPECT_THAT(store.ClientRows(1), ElementsAre(0, 2));
  EXPECT_THAT(FileError(R"({"users": ["a"], "user_data": {"a": {"x": [[1]], "y": [0]}}})", column),
              HasSubstr("`column` does not apply"));
}

TEST_F(Splits, RefuseKeysThatCannotApply) {
  const std::pair<const char*, const char*> cases[] = {
      {"test_fraction: 0.5 validation_fraction: 0.5", "to sum to less than 1, found 1"},
      {"validation_fraction: 0.001", "data.validation_fraction to leave rows"},
      {"validation_fraction: 0.01 split_by: clients", "holds out 0 of 10"},
      {"validation_fraction: 0.96 split_by: clients", "to leave clients for both sets"},
      {"split_by: each_client", "data.split_by applies only with data.test_fraction"},
      {"test_fraction: 0.2 split_by: clients local_test: own",
       "no test rows for `local_test: own`"},
      {"partition { column { name: 'site' } }", "both name the column"},
      {"text { words {} }", "data.text"},
      {"reconstruct: true shape: [1, 1, 1] images { flip: true }", "but not its targets"}};
  for (const auto& [keys, message] : cases) EXPECT_THAT(Error(table_ + keys), HasSubstr(message));
  const std::string values = Npy<float>("<f4", "2,", {0, 1});
  for (const char* key :
       {"drop: 'a'", "categorical: 'a'", "header: true", "delimiter: ','", "missing: '-'"}) {
    EXPECT_THAT(FileError(Npz({{"x", values}, {"y", values}}), kOneClient + key),
                HasSubstr("applies only to a table"));
  }
}

TEST_F(Splits, RowsThatAnIndexFileLeavesOutAreToldOfAndNeverUsed) {
  const std::string keys =
      table_ + IndexFile(Gzip(R"({"b": [7, 3], "a": [9, 0], "c": []})")) + "test_fraction: 0.25";
  const ImportedData imported = Import(keys).value();
  EXPECT_THAT(imported.warnings, HasSubstr("index leaves out 196 of the 200 rows"));
  const Store store = Store::Open(imported.ref, blobs_).value();
  EXPECT_THAT(AllUsedRows(store), ElementsAre(0, 3, 7, 9));
  EXPECT_THAT(AllNames(store), ElementsAre("a", "b", "c"));
  EXPECT_THAT(Import(table_).value().warnings, IsEmpty());
  EXPECT_THAT(Error(table_ + IndexFile("[[200]]")), HasSubstr("index: line 1: client `0`"));
}

// A random partition of `rows`, in which every client has a row and some rows have no client.
struct ListedPartition {
  ListedPartition(int rows, RandomStream& random) : lists(1 + random.Below(12)) {
    std::vector<int32_t> order = NumbersBelow(rows);
    random.Shuffle(absl::MakeSpan(order));
    owners.resize(rows);
    for (int place = 0; place < rows; ++place) {
      const int owner = place < std::ssize(lists) ? place : random.Below(std::ssize(lists) + 1) - 1;
      owners[order[place]] = owner;
      if (owner >= 0) lists[owner].push_back(order[place]);
    }
  }

  std::vector<std::string> Spellings() const {
    std::vector<std::string> plain;
    std::vector<std::string> keyed;
    for (const std::vector<int32_t>& list : lists) {
      plain.push_back(absl::StrCat("[", absl::StrJoin(list, ", "), "]"));
      keyed.insert(keyed.begin(), absl::StrFormat("\"%d\": %s", keyed.size(), plain.back()));
    }
    return {absl::StrCat("[", absl::StrJoin(plain, ",\n"), "]"),
            absl::StrCat("\xef\xbb\xbf {", absl::StrJoin(keyed, ", "), "}\n"),
            absl::StrCat("[", absl::StrJoin(owners, ","), "]"),
            absl::StrCat(absl::StrJoin(owners, "\r\n"), "\r\n\r\n")};
  }

  std::vector<std::vector<int32_t>> lists;
  std::vector<int32_t> owners;
};

TEST(IndexFile, EveryFormGivesThePartitionThatWasWritten) {
  for (int seed = 0; seed < 50; ++seed) {
    RandomStream random(seed, Purpose::kPartition);
    const ListedPartition partition(30, random);
    for (const std::string& text : partition.Spellings()) {
      const IdColumn column = ParseIndexFile(text, 30).value();
      EXPECT_EQ(column.numbers, partition.owners) << text;
      EXPECT_EQ(column.ids.back(), absl::StrCat(partition.lists.size() - 1));
    }
  }
}

TEST(IndexFile, ADamagedFileIsRefusedOrNamesOnlyItsOwnClients) {
  RandomStream random(1, Purpose::kPartition);
  for (const std::string& text : ListedPartition(30, random).Spellings()) {
    for (size_t size = 0; size + 8 < text.size(); ++size) {
      EXPECT_TRUE(absl::IsInvalidArgument(ParseIndexFile(text.substr(0, size), 30).status()));
    }
    for (int trial = 0; trial < 300; ++trial) {
      constexpr std::string_view kBytes = "[]{}\",:-.e19 \n\xff";
      std::string changed = text;
      changed[random.Below(text.size())] = kBytes[random.Below(kBytes.size())];
      const absl::StatusOr<IdColumn> column = ParseIndexFile(changed, 30);
      if (column.ok()) {
        EXPECT_THAT(column->numbers, Each(testing::Lt(std::ssize(column->ids)))) << changed;
      } else {
        EXPECT_TRUE(absl::IsInvalidArgument(column.status())) << changed;
      }
    }
  }
}

TEST(IndexFile, TakesNamesNullsAndWholeFloats) {
  for (const char* text : {R"(["St Luke", null, "Basel"])", "St Luke\n-1.0e+00\n Basel",
                           R"({"St Luke": [0.0], "Basel": [2e0]})"}) {
    const IdColumn column = ParseIndexFile(text, 3).value();
    EXPECT_THAT(column.numbers, ElementsAre(1, -1, 0)) << text;
    EXPECT_THAT(column.ids, ElementsAre("Basel", "St Luke"));
  }
}

TEST(IndexFile, SaysWhatIsWrong) {
  const std::pair<std::string, const char*> cases[] = {
      {"{\"a\": [0, 1],\n\"b\": [1]}",
       "line 2: row 1 is listed twice: for the client `a` and for `b`"},
      {"[[0, 0]]", "row 0 is listed twice"},
      {"[[1, 2, 3]]", "expected a row from 0 to 2, found `3`"},
      {"[[-1]]", "found `-1`"},
      {"[[0.5]]", "found `0.5`"},
      {"[[\"a.png\"]]", "found `a.png`"},
      {"[[true]]", "expected a row number, found `true`"},
      {"[[[0]]]", "expected a row number, found a list"},
      {std::string(100'000, '['), "found a list"},
      {"[[0], 1]", "expected a client's list of rows, found `1`"},
      {"[1, [0]]", "expected a client id, found a list"},
      {R"({"a": {"train": [0]}})", "expected a client's list of rows, found an object"},
      {R"({"a": [0], "a": [1]})", "`a` is listed twice"},
      {R"({"1": [0], "1.0": [1]})", "two spellings"},
      {"{0: [0, 1]}", "expected JSON, found `0: [0, 1]}`"},
      {"[[0], [1", "cut off"},
      {"[[0]]\n[[1]]", "line 2: expected JSON"},
      {"[[], []]", "found none"},
      {"", "found an empty line"},
      {"a\nb", "each of the 3 rows, found 2"},
      {"client\n0\n0\n1", "found 4. Remove any header"},
      {"a\n\nb", "line 2: expected one client id"},
      {"0,a\n1,a\n2,b", "found `0,a`"},
      {"0 a\n1 a\n2 b", "found `0 a`"},
      {"\x80\x04pickle", "binary data"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ParseIndexFile(text, 3).status().message(), HasSubstr(message));
  }
}

}  // namespace
}  // namespace fedflock
