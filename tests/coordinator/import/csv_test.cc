#include "coordinator/import/formats/csv.h"

#include <gmock/gmock.h>

namespace fedflock {
namespace {

using ::testing::ElementsAre;

MATCHER_P(IsBadInput, part, "") {
  return absl::IsInvalidArgument(arg) && arg.message().find(part) != std::string_view::npos;
}

void ExpectTheTable(std::string_view text, const TableOptions& options = {}) {
  SCOPED_TRACE(text);
  const auto examples = ReadCsv(text, options);
  ASSERT_EQ(examples.status(), absl::OkStatus());
  EXPECT_THAT(examples->shape, ElementsAre(2, 2));
  EXPECT_THAT(std::get<std::vector<float>>(examples->x), ElementsAre(1.5, -2, 0.25, 4));
  EXPECT_THAT(examples->y, ElementsAre(1, 0));
}

TEST(Csv, ReadsATableHoweverItWasSaved) {
  for (const char* text : {
           "1.5,-2,1\n0.25,4,0\n",
           "a,b,c\n1.5,-2,1\n.25,+4,0",
           "\xef\xbb\xbf\"a\",\"b, \"\"c\"\"\",\"d\ne\"\r\n\"1.5\",\"-2\",\"1\"\r\n0.25,4,0\r\n",
           "a,b,c\r1.5,-2,1\r0.25,4,0\r",
           "a;b;c\n1,5;-2;1\n0,25;4;0\n",
           "\"1,5\",-2,1\n\"0,25\",4,0\n",
           "size in cm\tb\tc\n1.5\t-2\t1\n0.25\t4\t0\n",
           "  1.5   -2 \t1 \n 2.5e-1 4 0\n",
           "1.5, -2, True\n0.25, 4, FALSE\n",
           "\n\na,b,c,\n,,,\n1.5,-2,1,\n  \n0.25,4,0,\n\n",
           "Results 2024\nExported,2024-01-05,\n\na,b,c\n1.5,-2,1\n0.25,4,0\n",
           "sep=;\n1.5;-2;1\n0.25;4;0\n",
           "# made by hand\n# a b c\n1.5 -2 1\n0.25 4 0\n",
           ",a,b,c\n7,1.5,-2,1\n3,0.25,4,0\n",
           ",Unnamed: 0,a,b,c\n0,0,1.5,-2,1\n1,1,0.25,4,0\n",
           "0,1,2\n1.5,-2,1\n0.25,4,0\n",
           ",0,1,2\n0,1.5,-2,1\n1,0.25,4,0\n",
           "0,1,label\n1.5,-2,1\n0.25,4,0\n",
           "Gr\xf6\xdf,Na,c\n1.5,-2,1\n0.25,4,0\n",
       }) {
    ExpectTheTable(text);
  }
}

TEST(Csv, RefusesWhatItCouldMisread) {
  const std::pair<const char*, const char*> cases[] = {
      {"1,2\n3,4,0\n5,6,1\n", "line 1: expected 3 columns, found 2"},
      {"oops\n3,4,0\n5,6,1\n", "line 1: expected 3 columns, found 1"},
      {"a,b\n1,3,4\n2,5,6\n", "line 1: expected 3 columns, found 2"},
      {"0,1,x\n3,4,0\n", "line 1, column 2 (from 0): expected a number, found `x`"},
      {"1.5,2,y\n3,4,0\n", "line 1, column 2"},
      {"?,NA,\"\"\n3,4,0\n", "line 1, column 0 (from 0): expected a number, found a missing"},
      {"a,b,c\ncm,kg,none\n3,4,0\n", "line 2, column `a`"},
      {"0,1,2\n3,4,0\n", "line 1: `0,1,2` is ambiguous"},
      {"a,b,c\n\n1,2,0\r\n\n3,,1\n", "line 5, column `b`: expected a number, found a missing"},
      {"a,b,c\n1,2,cat\n", "column `c`: expected a number, found `cat`"},
      {"a,b,c\n1,2,0\n1,2", "line 3: expected 3 columns, found 2"},
      {"a,b,c\n1,2,0\n1,2,0\n1,2,3,4", "line 4: expected 3 columns, found 4"},
      {"a,b,c\n1,2,0\n1,\"2,0\n", "line 3: expected a closing quote"},
      {"1,inf,0\n", "expected a finite number that fits float32, found `inf`"},
      {"1,2,1e39\n", "found `1e39`"},
      {"a;b\n1,234;0\n12;1\n", "line 2: `1,234` is ambiguous"},
      {"a;b\n1.234;0\n12;1\n", "line 2: `1.234` is ambiguous"},
      {"a,b\n0.5,0\n\"1,234\",1\n", "line 3, column `a`: expected the decimal mark of `0.5`"},
      {",b,c\n0.5,2,0\n", "expected a row number in the unnamed column"},
      {"a,b,c\n1,2,\n3,4,\n", "line 2, column `c`: expected a number, found a missing"},
      {",a,b\n0,1,2\nTotal,1,2\n", "line 3: expected an example, found a row of totals"},
      {"a,b,c\n", "found only a header"},
      {"\n \n", "found none"},
      {"1\n2\n", "found one column"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ReadCsv(text, {}).status(), IsBadInput(message)) << text;
  }
}

TEST(Csv, KeepsRowsAndLinesAcrossBlocks) {
  constexpr int kRows = 20'000;
  std::string text = "site,a,b\n";
  std::vector<float> labels;
  for (int row = 0; row < kRows; ++row) {
    absl::StrAppend(&text, row % 7001 == 7000 ? "\"p\nq\"" : "\"r\"", ",1,", row,
                    row == 11'000 ? ",\n" : "\r\n", row % 100 == 0 ? "\n" : "");
    labels.push_back(row);
  }
  EXPECT_EQ(ReadCsv(text, {.client = "site"}).value().y, labels);
  const std::string line = absl::StrCat("line ", std::ranges::count(text, '\n') + 1);
  for (const char* bad_row : {"r,1,x\n", "r,1\n", "\"r,1,2\n"}) {
    EXPECT_THAT(ReadCsv(text + bad_row, {.client = "site"}).status(), IsBadInput(line));
  }
}

TEST(Csv, FindsTheLabelByNameOrIndex) {
  for (const char* label : {"my label", " MY Label", "0", "-3"}) {
    ExpectTheTable("My Label,a,b\n1,1.5,-2\n0,0.25,4\n", {.label = label});
  }
  ExpectTheTable("2019,2020,rain\n1.5,-2,1\n0.25,4,0\n", {.label = "rain"});
  const auto error = [](const char* text, const char* label) {
    return ReadCsv(text, {.label = label}).status();
  };
  EXPECT_THAT(error("a,label\n1,2\n", "lable"), IsBadInput("did you mean `label`"));
  EXPECT_THAT(error("3,2\n", "a"), IsBadInput("has no header"));
  EXPECT_THAT(error("a,b\n1,2\n", "2"), IsBadInput("from 0 to 1"));
  EXPECT_THAT(error("a,A,b\n1,2,3\n", "a"), IsBadInput("found 2"));
  EXPECT_THAT(error(",a,b\n0,1,2\n", "1"), IsBadInput("ambiguous"));
  EXPECT_THAT(error("label,0,1\n0,1,2\n", "0"), IsBadInput("ambiguous"));
}

TEST(Csv, NumbersClientsInSortedOrder) {
  const auto clients = [](const char* text) {
    return ReadCsv(text, {.client = "0"})->clients.numbers;
  };
  EXPECT_THAT(clients("10,1,0\n9,1,0\n10.0,1,0\n-1,1,0\n"), ElementsAre(2, 1, 2, 0));
  EXPECT_THAT(clients("y,0,1\nNew York,1,0\n10,1,0\n"), ElementsAre(2, 1, 0));
  EXPECT_THAT(clients("9007199254740993,1,0\n9007199254740992,1,0\n"), ElementsAre(1, 0));
  ExpectTheTable("a,b,c,site\n1.5,-2,1,p\n0.25,4,0,q\n", {.client = "site"});
  EXPECT_THAT(ReadCsv("p,1,0\n,1,0\n", {.client = "0"}).status(), IsBadInput("a client id"));
  EXPECT_THAT(ReadCsv("Rome,1,0\nrome.,1,0\n", {.client = "0"}).status(),
              IsBadInput("`Rome` and `rome.` are ambiguous"));
}

TEST(Csv, MatchesATestTableToTheTrainingColumns) {
  TableOptions options{.client = "site"};
  options.training = ReadCsv("site,a,b,c\np,1,2,3\n", options)->columns;
  ExpectTheTable("C,b,Site,a\n1,-2,p,1.5\n0,4,q,0.25\n", options);
  ExpectTheTable("b,c,a\n-2,1,1.5\n4,0,0.25\n", options);
  ExpectTheTable("p,1.5,-2,1\nq,0.25,4,0\n", options);
  EXPECT_THAT(ReadCsv("a,bb,c\n1,2,3\n", options).status(), IsBadInput("no column `b`"));
  EXPECT_THAT(ReadCsv("a,c\n1,2\n", options).status(), IsBadInput("expected 4 columns"));
}

TEST(Csv, StoresSmallIntegersAsBytes) {
  EXPECT_THAT(std::get<std::vector<uint8_t>>(ReadCsv("0,255.0,-7\n", {})->x), ElementsAre(0, 255));
  EXPECT_THAT(std::get<std::vector<float>>(ReadCsv("0,256,1\n", {})->x), ElementsAre(0, 256));
}

}  // namespace
}  // namespace fedflock
