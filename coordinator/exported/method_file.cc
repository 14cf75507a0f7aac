#include "coordinator/exported/method_file.h"

#include "coordinator/exported/export_file.h"
#include "coordinator/exported/translate.h"
#include "coordinator/import/formats/zip.h"

namespace fedflock {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;
// A method travels to the workers in one message.
constexpr int64_t kMaxFileBytes = int64_t{64} << 20;

absl::StatusOr<std::map<std::string, pb::Argument>> ConstantsOf(ExportFile& file) {
  std::map<std::string, pb::Argument> constants;
  for (const Json& spec : file.graph_module().at("signature").at("input_specs")) {
    if (spec.contains("user_input")) continue;
    const Json& constant = spec.at("tensor_constant");
    const std::string placeholder = constant.at("arg").at("name");
    ASSIGN_OR_RETURN(const ExportFile::Tensor tensor,
                     file.Find(constant.at("tensor_constant_name")));
    ASSIGN_OR_RETURN(
        const int64_t type,
        TorchTypeOf(
            file.graph_module().at("graph").at("tensor_values").at(placeholder).at("dtype")));
    pb::Argument::Literal& literal = *constants[placeholder].mutable_literal();
    literal.mutable_shape()->Assign(tensor.view.shape.begin(), tensor.view.shape.end());
    literal.set_type(static_cast<int>(type));
    literal.set_values(tensor.view.bytes);
  }
  return constants;
}

void ReadPorts(const Json& entries, google::protobuf::RepeatedPtrField<pb::Function::Port>& ports) {
  for (const Json& entry : entries) {
    pb::Function::Port& port = *ports.Add();
    port.set_name(entry.at("name").get<std::string>());
    port.set_is_vector(entry.at("is_vector"));
    if (!entry.contains("sizes")) continue;
    for (const Json& bounds : entry["sizes"]) {
      port.add_sizes()->set_least(bounds.at(0));
      port.mutable_sizes()->rbegin()->set_most(bounds.at(1));
    }
  }
}

absl::Status ReadState(const Json& entry, pb::UserMethod::State& state) {
  pb::UserMethod::State::Kind kind{};
  if (!pb::UserMethod::State::Kind_Parse(entry.at("kind").get<std::string>(), &kind))
    return BadInput("the file is damaged: it has an unknown kind of state");
  state.set_name(entry.at("name").get<std::string>());
  state.set_kind(kind);
  state.set_initial(entry.at("initial"));
  state.set_is_vector(entry.at("shape").is_null());
  for (const Json& size : entry["shape"]) state.add_shape(size);
  return absl::OkStatus();
}

absl::Status ReadFunction(const Json& entry, std::string_view exported, pb::Function& function) {
  ReadPorts(entry.at("inputs"), *function.mutable_inputs());
  ReadPorts(entry.at("outputs"), *function.mutable_outputs());
  ASSIGN_OR_RETURN(ExportFile file, ExportFile::Read(exported));
  ASSIGN_OR_RETURN(auto constants, ConstantsOf(file));
  return TranslateFunction(file.graph_module(), std::move(constants), function);
}

absl::StatusOr<pb::UserMethod> ReadMembers(std::map<std::string, std::string> members) {
  const Json listing = Json::parse(members["method.json"]);
  if (listing.at("format") != kFormat)
    return BadInput("expected a method of format ", kFormat, ", found ",
                    listing["format"].get<int>(), ", from a later fedflock");
  pb::UserMethod method;
  for (const Json& entry : listing.at("state"))
    RETURN_IF_ERROR(ReadState(entry, *method.add_state()));
  for (const Json& entry : listing.at("functions")) {
    pb::Function& function = *method.add_functions();
    function.set_name(entry.at("name").get<std::string>());
    RETURN_IF_ERROR(Prefixed(absl::StrCat("`", function.name(), "`"),
                             ReadFunction(entry, members[function.name() + ".pt2"], function)));
  }
  return method;
}

}  // namespace

absl::StatusOr<pb::UserMethod> ParseMethodFile(std::string_view bytes) {
  if (std::ssize(bytes) > kMaxFileBytes)
    return BadInput("expected at most ", BytesText(kMaxFileBytes), ", found ",
                    BytesText(std::ssize(bytes)));
  std::map<std::string, std::string> members;
  if (bytes.starts_with("PK")) {
    ASSIGN_OR_RETURN(members, ReadZip(bytes, [](const std::string& name) {
                       return name == "method.json" || name.ends_with(".pt2");
                     }));
  }
  if (!members.contains("method.json"))
    return BadInput("expected a file from `fedflock.export_method`, found other contents");
  try {
    return ReadMembers(std::move(members));
  } catch (const Json::exception& error) {
    return BadInput("the file is damaged: ", error.what());
  }
}

}  // namespace fedflock
