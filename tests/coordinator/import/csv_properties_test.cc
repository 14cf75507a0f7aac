#include <random>

#include "absl/strings/str_replace.h"
#include "tests/coordinator/import/table_reading.h"

namespace fedflock {
namespace {

using Row = std::vector<std::string>;

// Makes tables of numbers and categories with gaps, and writes them in many ways.
class TableMaker {
 public:
  explicit TableMaker(int seed) : random_(seed), rows_(12 + Below(20)) {
    const int columns = 2 + Below(5);
    for (int column = 0; column < columns; ++column) {
      const int kind = Below(3);
      const bool label = column == columns - 1;
      header_.push_back(absl::StrCat(Pick({"size", "mass in kg", "a, b", "Code"}), " ", column));
      for (size_t row = 0; row < rows_.size(); ++row) {
        // Each category is there twice, and no cell of the first rows is 0, as in pandas' header.
        std::string cell = kind == 0   ? absl::StrCat(1 + Below(300))
                           : kind == 1 ? absl::StrCat(Below(200) - 100, ".", Below(10), 5)
                           : row % 2   ? rows_[row - 1][column]
                                       : Pick({"red", "dark blue", "one, two", "Route 66", "a;b"});
        if (kind == 2 && row + 1 == rows_.size() && row % 2 == 0) cell = rows_[0][column];
        if (!label && kind != 2 && row != 1 && Below(6) == 0) cell = "";
        rows_[row].push_back(cell);
      }
    }
  }

  size_t rows() const { return rows_.size(); }
  std::string Clean() const { return Write(header_, rows_, "\t", "\n", "", false); }

  std::string AsSaved() {
    const std::string delimiter = Pick({",", ", ", ";", "\t", "|", " ", "   "});
    const bool spaces = delimiter[0] == ' ';
    const std::string gap = spaces ? Pick({"?", "NA"}) : Pick({"", "?", "NA", "nan"});
    std::vector<Row> rows = rows_;
    const bool decimal_comma = !spaces && delimiter[0] != ',' && Below(3) == 0;
    for (Row& row : rows) {
      for (std::string& cell : row) {
        if (decimal_comma) absl::StrReplaceAll({{".", ","}}, &cell);
      }
    }
    const bool header = Below(2) == 0;
    const std::string ending = Pick({"\n", "\r\n", "\r", "\n\n"});
    std::string text = Pick({"", "\xef\xbb\xbf", "\n"});
    if (header && Below(3) == 0) text += "Survey" + ending;
    // A space before a quote makes it no quote.
    text += Write(header ? header_ : Row(), rows, delimiter, ending, gap, delimiter == ", ");
    return text.substr(0, text.size() - Below(2) * ending.size());
  }

  int Below(int bound) { return random_() % bound; }

 private:
  std::string Pick(const Row& choices) { return choices[Below(std::ssize(choices))]; }

  static std::string Write(const Row& header, std::vector<Row> rows, const std::string& delimiter,
                           const std::string& ending, const std::string& gap, bool no_commas) {
    if (!header.empty()) rows.insert(rows.begin(), header);
    std::string text;
    for (Row& row : rows) {
      for (std::string& cell : row) {
        if (no_commas) absl::StrReplaceAll({{",", ""}}, &cell);
        if (cell.contains(delimiter[0])) cell = absl::StrCat("\"", cell, "\"");
        if (cell.empty()) cell = gap;
      }
      absl::StrAppend(&text, absl::StrJoin(row, delimiter), ending);
    }
    return text;
  }

  std::mt19937 random_;
  Row header_;
  std::vector<Row> rows_;
};

TEST(CsvProperties, ATableIsReadAlikeHoweverItWasSavedOrElseNamesAKey) {
  constexpr int kSeeds = 1000;
  int asked = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    TableMaker maker(seed);
    const Examples clean = ReadTable(maker.Clean(), "header: true delimiter: 'tab'").value();
    ASSERT_EQ(clean.shape[0], maker.rows());
    const std::string text = maker.AsSaved();
    const absl::StatusOr<Examples> read = ReadTable(text);
    if (testing::Value(read.status(), testing::AnyOf(IsBadInput("data.header"),
                                                     IsBadInput("Set data.delimiter")))) {
      ++asked;
    } else {
      ASSERT_EQ(RowsOf(read), RowsOf(clean)) << "seed " << seed << "\n" << text;
    }
  }
  EXPECT_LT(asked, kSeeds / 100);
}

TEST(CsvProperties, ASpoiledTableKeepsItsRowsOrIsRefused) {
  for (int seed = 0; seed < 1000; ++seed) {
    TableMaker maker(seed);
    std::string text = maker.Clean();
    const size_t header = text.find('\n') + 1;
    char& spoiled = text[header + maker.Below(text.size() - header)];
    spoiled = "\t\n,;. -#?x0\xff"[maker.Below(12)];
    const absl::StatusOr<Examples> read = ReadTable(text);
    if (read.ok()) {
      ASSERT_EQ(read->shape[0], maker.rows()) << "seed " << seed << "\n" << text;
    } else {
      ASSERT_THAT(read.status(), IsBadInput("file: "));
    }
  }
}

}  // namespace
}  // namespace fedflock
