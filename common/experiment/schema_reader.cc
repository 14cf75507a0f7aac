#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/experiment/schema.h"
#include "common/spelling.h"
#include "proto/schema.pb.h"

namespace fedflock {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Type = Setting::Type;

bool IsChoice(const Descriptor& type) { return type.FindOneofByName("kind") != nullptr; }

std::vector<std::string> FieldNames(const Descriptor& type) {
  std::vector<std::string> names(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
  return names;
}

std::string Describe(const Setting& setting) {
  constexpr size_t kMaxQuoted = 80;
  switch (setting.type) {
    case Type::kNull:
      return "nothing";
    case Type::kScalar:
      return absl::StrCat("`", setting.text.substr(0, kMaxQuoted), "`");
    case Type::kList:
      return absl::StrCat("a list of ", setting.children.size());
    case Type::kMap:
      break;
  }
  return "a mapping";
}

// A setting, with the dotted path that leads to it.
struct Place {
  const Setting& setting;
  std::string path;

  Place Child(const Setting& child) const {
    return {child, path.empty() ? child.key : absl::StrCat(path, ".", child.key)};
  }
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return BadInput(setting.origin, ": ", path, path.empty() ? "" : ": ", parts...);
  }
  absl::Status Expected(std::string_view what) const {
    return Error("expected ", what, ", found ", Describe(setting));
  }
};

// Checks `value`, which is absent where the text was no number, against the field's bounds.
absl::Status CheckNumber(const Place& place, const FieldDescriptor& field,
                         std::optional<double> value, std::string expected) {
  const auto& options = field.options();
  const double number = value.value_or(NAN);
  bool fits = std::isfinite(number);
  std::string_view joiner = " ";
  const auto bound = [&](const auto& option, std::string_view words, auto holds) {
    if (!options.HasExtension(option)) return;
    fits = fits && holds(number, options.GetExtension(option));
    absl::StrAppend(&expected, std::exchange(joiner, " and "), words, options.GetExtension(option));
  };
  bound(pb::min, "of at least ", std::greater_equal());
  bound(pb::above, "above ", std::greater());
  bound(pb::max, "at most ", std::less_equal());
  bound(pb::below, "below ", std::less());
  if (fits) return absl::OkStatus();
  if (options.HasExtension(pb::word)) {
    absl::StrAppend(&expected, ", or `", options.GetExtension(pb::word), "`");
  }
  return place.Expected(expected);
}

std::string Digits(const Setting& setting) {
  return absl::StrReplaceAll(setting.text, {{"_", ""}});
}

absl::StatusOr<double> ReadReal(const Place& place, const FieldDescriptor& field) {
  double value = 0;
  const bool parsed = absl::SimpleAtod(Digits(place.setting), &value);
  RETURN_IF_ERROR(
      CheckNumber(place, field, parsed ? std::optional(value) : std::nullopt, "a number"));
  return value;
}

absl::StatusOr<int64_t> ReadInteger(const Place& place, const FieldDescriptor& field) {
  if (field.options().HasExtension(pb::word) &&
      place.setting.text == field.options().GetExtension(pb::word)) {
    return kWord;
  }
  int64_t value = 0;
  bool parsed = absl::SimpleAtoi(Digits(place.setting), &value);
  // People write 1e6 and 100.0 too.
  if (double real = 0; !parsed && absl::SimpleAtod(Digits(place.setting), &real) &&
                       std::abs(real) < 0x1p53 && real == std::floor(real)) {
    value = static_cast<int64_t>(real);
    parsed = true;
  }
  RETURN_IF_ERROR(CheckNumber(place, field,
                              parsed ? std::optional(static_cast<double>(value)) : std::nullopt,
                              "a whole number"));
  return value;
}

void SetDefault(const FieldDescriptor& field, Message& message) {
  const Reflection& access = *message.GetReflection();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return access.SetInt64(&message, &field, field.default_value_int64());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return access.SetDouble(&message, &field, field.default_value_double());
    case FieldDescriptor::CPPTYPE_BOOL:
      return access.SetBool(&message, &field, field.default_value_bool());
    case FieldDescriptor::CPPTYPE_ENUM:
      return access.SetEnum(&message, &field, field.default_value_enum());
    default:
      return access.SetString(&message, &field, std::string(field.default_value_string()));
  }
}

class Reader {
 public:
  explicit Reader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::Status Read(const Place& place, Message& message) const {
    return IsChoice(*message.GetDescriptor()) ? ReadChoice(place, message)
                                              : ReadSection(place, message);
  }

 private:
  absl::Status ReadChoice(const Place& place, Message& message) const {
    if (place.setting.type == Type::kList)
      return place.Expected("a name, or a mapping with `kind`");
    const Descriptor& type = *message.GetDescriptor();
    Setting options = place.setting;
    // A bare number is short for a constant.
    if (double number = 0; type.FindFieldByName("constant") == type.field(0) &&
                           type.field(0)->message_type()->FindFieldByName("value") != nullptr &&
                           options.type == Type::kScalar &&
                           absl::SimpleAtod(Digits(options), &number)) {
      Setting value = options;
      value.key = "value";
      options.type = Type::kMap;
      options.children = {value};
    }
    options.ExpandWord();
    const FieldDescriptor* chosen = nullptr;
    if (const Setting* kind = options.Find("kind")) {
      chosen = type.FindFieldByName(kind->text);
      if (chosen == nullptr) {
        return Place{*kind, place.path}.Error("unknown kind ", Describe(*kind), "; ",
                                              SuggestName(kind->text, FieldNames(type)));
      }
    }
    for (int i = 0; chosen == nullptr && i < type.field_count(); ++i) {
      if (type.field(i)->options().GetExtension(pb::default_kind)) chosen = type.field(i);
    }
    if (chosen == nullptr) {
      return place.Error("expected a `kind`, as in {kind: ", type.field(0)->name(),
                         "}, found none");
    }
    std::erase_if(options.children, [](const Setting& child) { return child.key == "kind"; });
    return ReadSection({options, place.path},
                       *message.GetReflection()->MutableMessage(&message, chosen));
  }

  absl::Status ReadSection(const Place& place, Message& message) const {
    const Setting& setting = place.setting;
    if (setting.type != Type::kMap && setting.type != Type::kNull) {
      return place.Expected("a mapping of keys to values");
    }
    const Descriptor& type = *message.GetDescriptor();
    for (const Setting& child : setting.children) {
      if (type.FindFieldByName(child.key) != nullptr) continue;
      return place.Child(child).Error("unknown key `", child.key, "`; ",
                                      SuggestName(child.key, FieldNames(type)));
    }
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      if (const Setting* child = setting.Find(field.name())) {
        RETURN_IF_ERROR(ReadField(place.Child(*child), field, message));
      } else if (field.options().GetExtension(pb::needed)) {
        return place.Error("expected the key `", field.name(), "`, found none");
      } else if (field.has_default_value()) {
        SetDefault(field, message);
      } else if (field.message_type() != nullptr && !field.is_repeated() &&
                 !field.options().GetExtension(pb::omissible)) {
        const Setting empty{.key = std::string(field.name()), .origin = setting.origin};
        RETURN_IF_ERROR(ReadField(place.Child(empty), field, message));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadField(const Place& place, const FieldDescriptor& field, Message& message) const {
    const Setting& setting = place.setting;
    if (!field.is_repeated()) return ReadValue(place, field, message);
    if (field.is_map()) return ReadMap(place, field, message);
    // One value is short for a list of one.
    if (field.message_type() == nullptr && setting.type == Type::kScalar) {
      return ReadValue(place, field, message);
    }
    if (setting.type != Type::kList || setting.children.empty()) {
      return place.Expected("a list of one or more");
    }
    if (field.options().GetExtension(pb::pair) && setting.children.size() > 2) {
      return place.Expected("one number, or two for the height and the width");
    }
    for (const Setting& item : setting.children) {
      RETURN_IF_ERROR(ReadValue(place.Child(item), field, message));
    }
    return absl::OkStatus();
  }

  absl::Status ReadMap(const Place& place, const FieldDescriptor& field, Message& message) const {
    if (place.setting.type != Type::kMap) return place.Expected("a mapping of keys to values");
    for (const Setting& item : place.setting.children) {
      Message& entry = *message.GetReflection()->AddMessage(&message, &field);
      entry.GetReflection()->SetString(&entry, field.message_type()->map_key(), item.key);
      RETURN_IF_ERROR(ReadValue(place.Child(item), *field.message_type()->map_value(), entry));
    }
    return absl::OkStatus();
  }

  // Only messages, integers and text come in lists.
  absl::Status ReadValue(const Place& place, const FieldDescriptor& field, Message& message) const {
    const Reflection& access = *message.GetReflection();
    const std::string& text = place.setting.text;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Read(place, field.is_repeated() ? *access.AddMessage(&message, &field)
                                               : *access.MutableMessage(&message, &field));
      case FieldDescriptor::CPPTYPE_INT64: {
        ASSIGN_OR_RETURN(const int64_t value, ReadInteger(place, field));
        field.is_repeated() ? access.AddInt64(&message, &field, value)
                            : access.SetInt64(&message, &field, value);
        break;
      }
      case FieldDescriptor::CPPTYPE_DOUBLE: {
        ASSIGN_OR_RETURN(const double value, ReadReal(place, field));
        access.SetDouble(&message, &field, value);
        break;
      }
      case FieldDescriptor::CPPTYPE_BOOL: {
        bool value = false;
        if (!absl::SimpleAtob(text, &value)) return place.Expected("true or false");
        access.SetBool(&message, &field, value);
        break;
      }
      case FieldDescriptor::CPPTYPE_ENUM: {
        const auto& type = *field.enum_type();
        if (const auto* value = type.FindValueByName(text)) {
          access.SetEnum(&message, &field, value);
          break;
        }
        std::vector<std::string> names(type.value_count());
        for (int i = 0; i < type.value_count(); ++i) names[i] = type.value(i)->name();
        return place.Error("unknown value ", Describe(place.setting), "; ",
                           SuggestName(text, names));
      }
      default: {
        if (text.empty()) return place.Expected("some text");
        std::string value = field.options().GetExtension(pb::path) ? Resolve(place.setting) : text;
        field.is_repeated() ? access.AddString(&message, &field, std::move(value))
                            : access.SetString(&message, &field, std::move(value));
      }
    }
    return absl::OkStatus();
  }

  std::string Resolve(const Setting& setting) const {
    const char* home = std::getenv("HOME");
    if (setting.text.starts_with("~/") && home != nullptr) return home + setting.text.substr(1);
    return std::filesystem::absolute(setting.from_override ? std::filesystem::path(setting.text)
                                                           : folder_ / setting.text);
  }

  std::filesystem::path folder_;
};

}  // namespace

absl::Status ReadMessage(const Setting& root, const std::filesystem::path& folder,
                         Message& message) {
  return Reader(folder).Read({root, ""}, message);
}

const FieldDescriptor* ChosenKind(const Message& message) {
  const auto* kind = message.GetDescriptor()->FindOneofByName("kind");
  return kind == nullptr ? nullptr
                         : message.GetReflection()->GetOneofFieldDescriptor(message, kind);
}

}  // namespace fedflock
