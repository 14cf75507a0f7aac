#include <yaml-cpp/yaml.h>

#include <format>
#include <map>
#include <vector>

#include "common/experiment/schema.h"
#include "proto/schema.pb.h"

namespace fedflock {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void WriteMessage(const Message& message, YAML::Emitter& out);

// The shortest text that reads back exactly. YAML 1.1 readers take 1e-08 for a string, so an
// exponent gets a point before it.
std::string RealText(double value) {
  std::string text = std::format("{}", value);
  const size_t exponent = text.find('e');
  if (exponent != std::string::npos && !text.contains('.')) {
    text.insert(exponent, ".0");
  }
  return text;
}

void WriteInteger(int64_t value, const FieldDescriptor& field, YAML::Emitter& out) {
  if (value == kWord && field.options().HasExtension(pb::word)) {
    out << field.options().GetExtension(pb::word);
  } else {
    out << value;
  }
}

void WriteList(const Message& message, const FieldDescriptor& field, YAML::Emitter& out) {
  const auto& access = *message.GetReflection();
  const bool of_messages = field.message_type() != nullptr;
  out << (of_messages ? YAML::Block : YAML::Flow) << YAML::BeginSeq;
  for (int i = 0; i < access.FieldSize(message, &field); ++i) {
    if (of_messages) {
      WriteMessage(access.GetRepeatedMessage(message, &field, i), out);
    } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      out << YAML::DoubleQuoted << access.GetRepeatedString(message, &field, i);
    } else {
      WriteInteger(access.GetRepeatedInt64(message, &field, i), field, out);
    }
  }
  out << YAML::EndSeq;
}

// From text to integers, in sorted order.
void WriteMap(const Message& message, const FieldDescriptor& field, YAML::Emitter& out) {
  std::map<std::string, int64_t> sorted;
  for (const Message& entry :
       message.GetReflection()->GetRepeatedFieldRef<Message>(message, &field)) {
    const auto& access = *entry.GetReflection();
    sorted[access.GetString(entry, field.message_type()->map_key())] =
        access.GetInt64(entry, field.message_type()->map_value());
  }
  out << YAML::Flow << YAML::BeginMap;
  for (const auto& [key, value] : sorted) out << YAML::DoubleQuoted << key << value;
  out << YAML::EndMap;
}

void WriteField(const Message& message, const FieldDescriptor& field, YAML::Emitter& out) {
  const auto& access = *message.GetReflection();
  if (field.is_map()) return WriteMap(message, field, out);
  if (field.is_repeated()) {
    if (!field.options().GetExtension(pb::path) || access.FieldSize(message, &field) > 1)
      return WriteList(message, field, out);
    out << YAML::DoubleQuoted << access.GetRepeatedString(message, &field, 0);
    return;
  }
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return WriteMessage(access.GetMessage(message, &field), out);
    case FieldDescriptor::CPPTYPE_INT64:
      return WriteInteger(access.GetInt64(message, &field), field, out);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      out << RealText(access.GetDouble(message, &field));
      return;
    case FieldDescriptor::CPPTYPE_BOOL:
      out << access.GetBool(message, &field);
      return;
    case FieldDescriptor::CPPTYPE_ENUM:
      out << std::string(access.GetEnum(message, &field)->name());
      return;
    default:
      out << YAML::DoubleQuoted << access.GetString(message, &field);
  }
}

void WriteMessage(const Message& message, YAML::Emitter& out) {
  const FieldDescriptor* kind = ChosenKind(message);
  const Message& body =
      kind == nullptr ? message : message.GetReflection()->GetMessage(message, kind);
  std::vector<const FieldDescriptor*> fields;
  body.GetReflection()->ListFields(body, &fields);
  if (kind == nullptr) {
    out << YAML::BeginMap;
  } else if (fields.empty()) {
    out << std::string(kind->name());
    return;
  } else {
    out << YAML::Flow << YAML::BeginMap << "kind" << std::string(kind->name());
  }
  for (const FieldDescriptor* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    WriteField(body, *field, out);
  }
  out << YAML::EndMap;
}

}  // namespace

std::string ToYaml(const Message& message) {
  YAML::Emitter out;
  WriteMessage(message, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace fedflock
