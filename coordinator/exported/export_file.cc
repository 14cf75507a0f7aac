#include "coordinator/exported/export_file.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/sha256.h"
#include "coordinator/import/formats/zip.h"

namespace fedflock {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kProgram = "models/model.json";
constexpr int64_t kSchemaVersion = 8;
// Copying JSON takes stack for each level. What lies deeper is dropped, and then found missing.
constexpr int kMaxJsonDepth = 256;
constexpr int64_t kMaxValues = 2'000'000'000;
constexpr std::string_view kHowToSave =
    ". Write it with PyTorch 2.10 or later: torch.export.save(torch.export.export(model, (x,), "
    "dynamic_shapes=({0: torch.export.Dim(\"batch\")},)), \"model.pt2\")";

struct TypeNumbers {
  int64_t exported;
  int64_t torch;
  DType stored;
};
constexpr TypeNumbers kTypes[] = {
    {1, 0, DType::kU8},     {2, 1, DType::kI8},    {3, 2, DType::kI16}, {4, 3, DType::kI32},
    {5, 4, DType::kI64},    {6, 5, DType::kF16},   {7, 6, DType::kF32}, {8, 7, DType::kF64},
    {12, 11, DType::kBool}, {13, 15, DType::kBF16}};

absl::StatusOr<TypeNumbers> FindType(int64_t exported) {
  const auto* type = std::ranges::find(kTypes, exported, &TypeNumbers::exported);
  if (type != std::end(kTypes)) return *type;
  return BadInput("expected tensors of floats, integers or booleans, found the type number ",
                  exported);
}

Shape Integers(const Json& list) {
  Shape values;
  for (const Json& item : list) values.push_back(item.at("as_int"));
  return values;
}

// Appends the elements in their logical order. All of them must lie in `storage`.
void Walk(std::string_view storage, int64_t width, absl::Span<const int64_t> sizes,
          absl::Span<const int64_t> strides, std::string& out) {
  if (sizes.empty()) return void(out.append(storage.substr(0, width)));
  for (int64_t i = 0; i < sizes[0]; ++i)
    Walk(storage.substr(i * strides[0] * width), width, sizes.subspan(1), strides.subspan(1), out);
}

// It tells where in the user's files each node came from, and differs between two exports of a
// module.
Json WithoutMetadata(Json program) {
  for (std::vector<Json*> open{&program}; !open.empty();) {
    Json& value = *open.back();
    open.pop_back();
    if (value.is_object()) value.erase("metadata");
    for (Json& part : value) {
      if (part.is_structured()) open.push_back(&part);
    }
  }
  return program;
}

absl::Status NotAnExport(const std::vector<std::string>& names) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& name) { return name.ends_with(end); });
  };
  std::string_view found = "another zip archive";
  if (has("data.pkl")) found = has("constants.pkl") ? "TorchScript" : "a pickle from torch.save";
  if (has("serialized_exported_program.json") || has("data/weights/model.pt"))
    found = "that of an older PyTorch";
  return BadInput("expected a file of torch.export, found ", found, kHowToSave);
}

}  // namespace

absl::StatusOr<int64_t> TorchTypeOf(int64_t exported_type) {
  ASSIGN_OR_RETURN(const TypeNumbers type, FindType(exported_type));
  return type.torch;
}

absl::StatusOr<ExportFile> ExportFile::Read(std::string_view bytes) {
  if (ParseSafetensors(bytes).ok())
    return BadInput(
        "expected a file of torch.export, found safetensors, which has only weights and goes in "
        "`model.init`",
        kHowToSave);
  if (!bytes.starts_with("PK"))
    return BadInput("expected a file of torch.export, found ",
                    bytes.empty() ? "an empty file" : "no zip archive", kHowToSave);
  std::vector<std::string> names;
  ASSIGN_OR_RETURN(auto members, ReadZip(bytes, [&](const std::string& name) {
                     names.push_back(name);
                     return name.ends_with(kProgram) || absl::StrContains(name, "/data/weights/") ||
                            absl::StrContains(name, "/data/constants/");
                   }));
  ExportFile file;
  for (auto& [name, contents] : members)
    file.members_[name.substr(name.find('/') + 1)] = std::move(contents);
  const auto program = file.members_.find(std::string(kProgram));
  if (program == file.members_.end() ||
      !file.members_.contains("data/weights/model_weights_config.json"))
    return NotAnExport(names);
  file.program_ =
      Json::parse(program->second, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
        return depth < kMaxJsonDepth;
      });
  file.hash_ = Sha256Hex(WithoutMetadata(file.program_).dump());
  if (const Json& version = file.program_.at("schema_version").at("major");
      version != kSchemaVersion) {
    return BadInput("expected version ", kSchemaVersion,
                    " of torch.export's format, as PyTorch 2.10 to 2.13 write, found ",
                    version.get<int64_t>());
  }
  for (const std::string_view kind : {"weights", "constants"}) {
    const auto list =
        file.members_.find(absl::StrCat("data/", kind, "/model_", kind, "_config.json"));
    if (list == file.members_.end()) continue;
    Json config = Json::parse(list->second);
    for (const auto& [name, entry] : config.at("config").items()) {
      entry["path_name"] =
          absl::StrCat("data/", kind, "/", entry.at("path_name").get<std::string>());
      file.entries_[name] = std::move(entry);
    }
  }
  return file;
}

absl::StatusOr<ExportFile::Tensor> ExportFile::Find(const std::string& name) {
  if (!entries_.contains(name)) return BadInput("expected its values, found none");
  const Json& entry = entries_.at(name);
  if (entry.at("use_pickle"))
    return BadInput(
        "expected a plain tensor, found a pickle, as for a quantised one, which is never opened");
  const Json& meta = entry.at("tensor_meta");
  ASSIGN_OR_RETURN(const TypeNumbers type, FindType(meta.at("dtype")));
  const int64_t width = ElementBytes(type.stored);
  const Shape sizes = Integers(meta.at("sizes"));
  const Shape strides = Integers(meta.at("strides"));
  const int64_t offset = meta.at("storage_offset").at("as_int");
  const std::string& path = entry.at("path_name").get_ref<const std::string&>();
  Tensor tensor{{type.stored, sizes},
                absl::StrCat(path, " ", offset, ShapeText(sizes), ShapeText(strides), type.torch),
                meta.at("requires_grad")};

  const auto in_range = [](int64_t value) { return value >= 0 && value <= kMaxValues; };
  const int64_t count = ElementCount(sizes);
  constexpr size_t kMaxRank = 16;
  if (sizes.size() != strides.size() || sizes.size() > kMaxRank ||
      !std::ranges::all_of(sizes, in_range) || !std::ranges::all_of(strides, in_range) ||
      !in_range(offset) || !in_range(count)) {
    return BadInput("expected at most ", kMaxValues, " values, found the shape ", ShapeText(sizes));
  }
  if (count == 0) return tensor;
  double last = offset;
  bool contiguous = true;
  for (size_t i = 0; i < sizes.size(); ++i) {
    last += static_cast<double>(sizes[i] - 1) * strides[i];
    contiguous = contiguous && (sizes[i] == 1 ||
                                strides[i] == ElementCount(absl::MakeSpan(sizes).subspan(i + 1)));
  }
  const std::string_view storage = members_[path];
  if ((last + 1) * width > storage.size())
    return BadInput("the file is damaged: expected ", (last + 1) * width,
                    " bytes of values, found ", storage.size());
  tensor.view.bytes = storage.substr(offset * width, count * width);
  if (contiguous) return tensor;
  // An expanded tensor repeats its values, but a few bytes must not stand for gigabytes.
  constexpr int64_t kMaxRepeated = 1 << 24;
  if (count > std::max<int64_t>(kMaxRepeated, storage.size() / width))
    return BadInput("expected a tensor that holds its values, found one expanded to ",
                    ShapeText(sizes));
  std::string& copy = members_[tensor.identity];
  if (copy.empty()) Walk(storage.substr(offset * width), width, sizes, strides, copy);
  tensor.view.bytes = copy;
  return tensor;
}

}  // namespace fedflock
