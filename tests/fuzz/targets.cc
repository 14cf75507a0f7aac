#include "tests/fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/model/operators.h"
#include "coordinator/exported/exported_model.h"
#include "coordinator/import/formats/churn_trace.h"
#include "coordinator/import/formats/cifar.h"
#include "coordinator/import/formats/edge_list.h"
#include "coordinator/import/formats/idx.h"
#include "coordinator/import/formats/index_file.h"
#include "coordinator/import/formats/leaf.h"
#include "coordinator/import/formats/npy.h"
#include "coordinator/import/formats/ratings.h"
#include "coordinator/import/formats/speed_file.h"
#include "coordinator/import/formats/svmlight.h"
#include "coordinator/import/formats/tf_example.h"
#include "coordinator/import/table_record.h"
#include "tests/coordinator/import/sample_files.h"

#define PROMISE(condition) \
  if (!(condition)) return absl::InternalError("broken promise: " #condition)

namespace fedflock {
namespace {

using std::string_literals::operator""s;

constexpr int64_t kNodes = 4;
// Small, so that values lie across pieces.
constexpr size_t kPieceBytes = 7;

// For a parser that takes a path. The file lasts until the next call.
fs::path AsFile(std::string_view bytes) {
  static const int descriptor = memfd_create("input", MFD_CLOEXEC);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes.data(), bytes.size(), 0) < 0)
    abort();
  return absl::StrCat("/proc/self/fd/", descriptor);
}

Reading NewReading(const pb::Text& text = {}) {
  static Meter meter("", 0, absl::InfiniteDuration());
  return {pb::Data::default_instance(), nullptr, RowWriter(fs::temp_directory_path()),
          TextEncoder::Create(text, std::nullopt).value(), meter};
}

absl::Status CheckRows(const RowWriter& rows) {
  PROMISE(rows.labelled_rows() == rows.rows());
  PROMISE(rows.owned_rows() == 0 || rows.owned_rows() == rows.rows());
  return absl::OkStatus();
}

absl::Status Leaf(std::string_view bytes) {
  Reading reading = NewReading();
  const absl::Status status = ReadLeaf(*StreamBytes(bytes, kPieceBytes), reading);
  Reading at_once = NewReading();
  PROMISE(ReadLeaf(*StreamBytes(bytes), at_once) == status);
  RETURN_IF_ERROR(status);
  PROMISE(CheckJsonEnd(bytes).ok());
  return CheckRows(reading.rows);
}

absl::Status Svmlight(std::string_view bytes) {
  IsSvmlight(bytes);
  Reading reading = NewReading();
  SvmlightExtent extent;
  RETURN_IF_ERROR(MeasureSvmlight(*StreamBytes(bytes, kPieceBytes), extent));
  ASSIGN_OR_RETURN(const SvmlightColumns columns, ChooseSvmlightColumns(extent, reading));
  if (columns.count > 10'000) return BadInput("too wide to be quick");
  RETURN_IF_ERROR(ReadSvmlight(*StreamBytes(bytes), columns, reading.rows));
  PROMISE(reading.rows.rows() == extent.rows);
  return CheckRows(reading.rows);
}

absl::Status Cifar(std::string_view bytes) {
  Reading reading = NewReading();
  RETURN_IF_ERROR(ReadCifar(bytes, "", reading.rows));
  PROMISE(CouldBeCifar(bytes));
  PROMISE(static_cast<size_t>(reading.rows.rows()) == bytes.size() / kCifarRecordBytes);
  return CheckRows(reading.rows);
}

absl::Status Text(std::string_view bytes) {
  pb::Text characters;
  characters.mutable_characters()->set_alphabet("aé€😀");
  characters.mutable_characters()->set_length(3);
  pb::Text words;
  words.mutable_words()->set_length(3);
  for (const pb::Text& keys : {characters, words}) {
    Reading reading = NewReading(keys);
    RETURN_IF_ERROR(ReadPlainText(*StreamBytes(bytes, kPieceBytes), reading.text, reading.rows));
    RETURN_IF_ERROR(CheckRows(reading.rows));
  }
  return ReadWordList(*StreamBytes(bytes, kPieceBytes), 5).status();
}

absl::Status Example(std::string_view bytes) {
  ASSIGN_OR_RETURN(const TfExample example, ParseTfExample(bytes));
  for (const auto& [name, feature] : example) {
    PROMISE(feature.strings.empty() + feature.floats.empty() + feature.integers.empty() >= 2);
  }
  return absl::OkStatus();
}

absl::Status UseArray(const absl::StatusOr<RawArray>& array) {
  RETURN_IF_ERROR(array.status());
  const int64_t rows = array->shape[0];
  if (const absl::StatusOr<IdColumn> clients = ClientsFrom(*array, rows); clients.ok()) {
    PROMISE(std::ssize(clients->numbers) == rows);
  }
  if (array->kind == 'S' || array->kind == 'U') return absl::OkStatus();
  ASSIGN_OR_RETURN(const Examples examples, FeaturesFrom(*array));
  const auto is_whole = [&](const auto& x) {
    return std::ssize(x) == ElementCount(array->shape) &&
           std::ranges::all_of(x, [](float value) { return std::isfinite(value); });
  };
  PROMISE(std::visit(is_whole, examples.x));
  return absl::OkStatus();
}

absl::Status Safetensors(std::string_view bytes) {
  ASSIGN_OR_RETURN(const TensorFile file, ParseSafetensors(bytes));
  for (const auto& [name, view] : file.tensors) {
    PROMISE(std::ssize(view.bytes) == ElementCount(view.shape) * ElementBytes(view.type));
    PROMISE(view.bytes.begin() >= bytes.begin() && view.bytes.end() <= bytes.end());
  }
  return absl::OkStatus();
}

absl::Status EdgeList(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Topology graph, ReadEdgeList(AsFile(bytes), /*directed=*/false, kNodes));
  PROMISE(graph.nodes() == kNodes);
  for (int32_t node = 0; node < kNodes; ++node) {
    for (int64_t index = 0; index < graph.Degree(node); ++index) {
      const int32_t other = graph.Neighbour(node, index);
      PROMISE(other >= 0 && other < kNodes && other != node && graph.HasEdge(other, node));
    }
  }
  return absl::OkStatus();
}

absl::Status Trace(std::string_view bytes) {
  ASSIGN_OR_RETURN(const ChurnTrace trace, ReadChurnTrace(AsFile(bytes), 10, kNodes));
  PROMISE(std::ssize(trace.offsets) == kNodes + 1);
  PROMISE(2 * trace.offsets.back() == std::ssize(trace.bounds));
  for (int64_t node = 0; node < kNodes; ++node) {
    PROMISE(std::is_sorted(trace.bounds.begin() + 2 * trace.offsets[node],
                           trace.bounds.begin() + 2 * trace.offsets[node + 1]));
  }
  return absl::OkStatus();
}

absl::Status Speeds(std::string_view bytes) {
  pb::Rate::File file;
  file.set_path(AsFile(bytes).string());
  file.set_unit(2);
  if (absl::StrContains(bytes, "spread")) {
    file.set_column("speed");
    file.set_deviation("spread");
  }
  ASSIGN_OR_RETURN(const SpeedTable table, ReadSpeedFile(file, kNodes));
  PROMISE(std::ranges::min(table.means) > 0 && std::isfinite(std::ranges::max(table.means)));
  PROMISE(table.deviations.size() == (file.has_deviation() ? table.means.size() : 0));
  return absl::OkStatus();
}

absl::Status Ratings(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Examples ratings, ReadRatings(bytes, {.ratings = true}));
  PROMISE(std::ssize(ratings.y) == ratings.shape[0]);
  PROMISE(ratings.clients.numbers.size() == ratings.y.size());
  PROMISE(std::ranges::all_of(ratings.y, [](float rating) { return std::isfinite(rating); }));
  const auto last_item = [](const auto& x) { return static_cast<int64_t>(std::ranges::max(x)); };
  PROMISE(std::visit(last_item, ratings.x) < std::ssize(ratings.item_ids));
  return absl::OkStatus();
}

absl::Status IndexFile(std::string_view bytes) {
  constexpr int64_t kRows = 4;
  ASSIGN_OR_RETURN(const IdColumn clients, ParseIndexFile(bytes, kRows));
  PROMISE(std::ssize(clients.numbers) == kRows);
  const auto [least, most] = std::ranges::minmax(clients.numbers);
  PROMISE(least >= -1 && most >= 0 && most < std::ssize(clients.ids));
  return absl::OkStatus();
}

absl::Status Record(std::string_view bytes) {
  const std::optional<TableRecord> record = ParseRecord(bytes);
  if (!record) return BadInput("damaged");
  const std::string text = FormatRecord(*record);
  PROMISE(FormatRecord(ParseRecord(text).value()) == text);
  return absl::OkStatus();
}

// `bytes` is an export's graph, and on the next line its list of weights.
absl::Status Export(std::string_view bytes) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(bytes, absl::MaxSplits('\n', 1));
  const std::string file =
      WriteArchive({{"m/models/model.json", parts.first},
                    {"m/data/weights/model_weights_config.json", parts.second},
                    {"m/data/weights/w", std::string(24, '\0')}},
                   ARCHIVE_FORMAT_ZIP, ARCHIVE_FILTER_NONE, "compression=store");
  ASSIGN_OR_RETURN(const ExportedModel model, ParseExportedModel(file, "", {}));
  PROMISE(CheckOperators(model.graph).ok());
  for (int i = 0; i < model.graph.state_size(); ++i) {
    const TensorValues& values = model.weights.at(i);
    PROMISE(std::ssize(values.floats) + std::ssize(values.integers) ==
            ElementCount(model.graph.state(i).shape()));
  }
  return absl::OkStatus();
}

std::string ExportSeed() {
  constexpr std::string_view kSeed =
      R"({"schema_version":{"major":8},"graph_module":{"signature":{"input_specs":[)"
      R"({"parameter":{"arg":{"name":"p"},"parameter_name":"w"}},{"user_input":{"arg":<x>}}],)"
      R"("output_specs":[{"user_output":{"arg":<v>}}]},"graph":{"nodes":[)"
      R"({"target":"torch.ops.aten.linear.default","inputs":[{"name":"input","arg":<x>},)"
      R"({"name":"weight","arg":<p>}],"outputs":[<y>]},)"
      R"({"target":"torch.ops.aten.relu_.default","inputs":[{"name":"self","arg":<y>}],"outputs":[<z>]},)"
      R"({"target":"torch.ops.aten.view.default","inputs":[{"name":"self","arg":<z>},)"
      R"({"name":"size","arg":{"as_sym_ints":[{"as_int":-1},{"as_int":3}]}}],"outputs":[<v>]}],)"
      R"("tensor_values":{"p":{"dtype":7,"sizes":[{"as_int":3},{"as_int":2}]},)"
      R"("x":#2}]},"y":#3}]},"z":#3}]},"v":#3}]}}}}})"
      "\n"
      R"({"config":{"w":{"path_name":"w","use_pickle":false,"tensor_meta":{"dtype":7,)"
      R"("requires_grad":true,"sizes":[{"as_int":3},{"as_int":2}],)"
      R"("strides":[{"as_int":1},{"as_int":3}],"storage_offset":{"as_int":0}}}}})";
  return absl::StrReplaceAll(
      kSeed,
      {{"<", R"({"as_tensor":{"name":")"},
       {">", R"("}})"},
       {"#",
        R"({"dtype":7,"sizes":[{"as_expr":{"expr_str":"s","hint":{"as_int":4}}},{"as_int":)"}});
}

std::string SafetensorsSeed() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})";
  return absl::StrCat(BytesOf<int64_t>({std::ssize(header)}), header, "12345678");
}

}  // namespace

std::vector<FuzzTarget> FuzzTargets() {
  return {
      {"leaf",
       {R"({"users":["a",7],"num_samples":[2,0],"user_data":{"a":{"x":[[[1,2.5]],[[-3e2,true]]],)"
        R"("y":[0,1]},"7":{"y":[],"x":[],"z":{"x":null}}}})",
        R"({"hierarchies":["p"],"user_data":{"b":{"y":["e","\n"],"x":["th",["\u00e9"]]}}})"},
       Leaf},
      {"svmlight",
       {"# a\n-1 1:0.5 3:2 # b\n+1\n2 2:1e-3\r\n", "1 qid:3 0:1\n0 qid:4 5:1 2:2"},
       Svmlight},
      {"cifar", {std::string(2 * 3073, '\3'), "\x13\x63" + std::string(3072, 'a')}, Cifar},
      {"text",
       {"\xef\xbb\xbf"
        "a é€ b\n\n😀 a a a a\r\nend"},
       Text},
      {"tf_example",
       {TfExampleOf(
           {{"a", TfFloats({1, 2})}, {"b", TfIntegers({-1, 300})}, {"c", TfString("text")}})},
       Example},
      {"npy",
       {Npy<float>("<f4", "2, 2", {1, 2, 3, 4}, true), Npy<int16_t>(">i2", "2,", {1, 2}),
        Npy<char32_t>("<U2", "1,", {'a', 0x100})},
       [](std::string_view bytes) { return UseArray(ParseNpy(bytes)); }},
      {"idx",
       {Idx({2, 1, 2}, "abcd"), "\0\0\x0d\1\0\0\0\1\x3f\x80\0\0"s},
       [](std::string_view bytes) { return UseArray(ParseIdx(bytes)); }},
      {"safetensors", {SafetensorsSeed()}, Safetensors},
      {"export", {ExportSeed()}, Export},
      {"edge_list",
       {"4\n0 1\n1 2\n", "source,target,weight\na,b,2\nc,d,0.5\n",
        "0 1 {'weight': np.float64(2.0)}\n2 3 {}\n", "0 1 0 0\n1 0 0 0\n0 0 0 1\n0 0 1 0\n",
        "%%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 1\n4 3 2\n"},
       EdgeList},
      {"churn_trace", {"node,start,end\n0,0,5\n0,3,8\n3,1.5,2\n", "# a\n1;0,5;2\n"}, Trace},
      {"speeds",
       {"title\n2\n4.5\n", "speed;spread\n1,5;0\n2;1\n", "[1, 2.5]",
        R"({"a": {"speed": 1, "spread": 2}})"},
       Speeds},
      {"ratings",
       {"1::10::5::978300760\n2::11::3::978300761\n",
        "userId,movieId,rating\na,\"b, c\",4.5\nd,e,1\n"},
       Ratings},
      {"index_file",
       {R"({"b": [3, 0], "a": [1.0], "c": []})", "[[0, 1], [2]]", R"([7, null, "a", 7])",
        "a\n-1\nb c\r\na\n"},
       IndexFile},
      {"table_record",
       {FormatRecord({.hash = "ab", .client_ids = {"a\tb", ""}, .precedent = {.shape = {1, 2}}})},
       Record}};
}

}  // namespace fedflock
