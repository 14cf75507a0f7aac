#include "common/experiment/settings.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace fedflock {
namespace {

// Aliases can repeat a value without end, or contain themselves.
constexpr int kMaxValues = 100'000;
constexpr int kMaxDepth = 32;

// The parser's own message names neither of these, and an editor shows both as spaces.
std::string_view InvisibleCause(std::string_view yaml) {
  if (absl::StrContains(yaml, "\n\t")) return "; indent with spaces, not tabs";
  return absl::StrContains(yaml, "\u00a0") ? "; the text has a no-break space" : "";
}

class Converter {
 public:
  Converter(std::string_view source, bool is_override)
      : source_(source), is_override_(is_override) {}

  absl::StatusOr<Setting> Parse(const std::string& yaml) {
    try {
      const std::vector<YAML::Node> documents = YAML::LoadAll(yaml);
      for (size_t i = 1; i < documents.size(); ++i) {
        if (documents[i].IsNull()) continue;
        return BadInput(Origin(documents[i].Mark()), ": expected one YAML document, found more");
      }
      const YAML::Node root = documents.empty() ? YAML::Node() : documents[0];
      return Convert(root, YAML::Mark::null_mark(), 0);
    } catch (const YAML::Exception& error) {
      return BadInput(Origin(error.mark), ": not valid YAML: ", error.msg, InvisibleCause(yaml));
    }
  }

 private:
  std::string Origin(const YAML::Mark& mark) const {
    return is_override_ || mark.is_null() ? source_ : absl::StrCat(source_, ":", mark.line + 1);
  }

  absl::StatusOr<Setting> Convert(const YAML::Node& node, const YAML::Mark& mark, int depth) {
    if (++values_ > kMaxValues || depth > kMaxDepth) {
      return BadInput(source_, ": expected at most ", kMaxValues, " values, nested at most ",
                      kMaxDepth, " deep, found more");
    }
    Setting setting{.origin = Origin(mark), .from_override = is_override_};
    if (node.IsScalar()) {
      setting.type = Setting::Type::kScalar;
      setting.text = node.Scalar();
    } else if (node.IsSequence()) {
      setting.type = Setting::Type::kList;
      for (const YAML::Node& item : node) {
        ASSIGN_OR_RETURN(Setting child, Convert(item, item.Mark(), depth + 1));
        child.key = absl::StrCat(setting.children.size());
        setting.children.push_back(std::move(child));
      }
    } else if (node.IsMap()) {
      setting.type = Setting::Type::kMap;
      RETURN_IF_ERROR(AddEntries(node, depth, setting));
    }
    return setting;
  }

  absl::Status AddEntries(const YAML::Node& node, int depth, Setting& map) {
    absl::flat_hash_map<std::string, std::string> origins;
    std::vector<Setting> merged;
    for (const auto& entry : node) {
      ASSIGN_OR_RETURN(Setting child, Convert(entry.second, entry.first.Mark(), depth + 1));
      child.key = entry.first.Scalar();
      if (const auto [first, fresh] = origins.emplace(child.key, child.origin); !fresh) {
        return BadInput(child.origin, ": expected the key `", child.key, "` once, found it at ",
                        first->second, " too");
      }
      if (child.key == "<<" && child.type == Setting::Type::kMap) {
        merged = std::move(child.children);
      } else {
        map.children.push_back(std::move(child));
      }
    }
    for (Setting& child : merged) {
      if (!origins.contains(child.key)) map.children.push_back(std::move(child));
    }
    return absl::OkStatus();
  }

  std::string source_;
  bool is_override_;
  int values_ = 0;
};

}  // namespace

const Setting* Setting::Find(std::string_view child_key) const {
  const auto found = std::ranges::find(children, child_key, &Setting::key);
  return found == children.end() || found->type == Type::kNull ? nullptr : &*found;
}

void Setting::ExpandWord() {
  if (type != Type::kScalar) return;
  Setting kind = *this;
  kind.key = "kind";
  children = {std::move(kind)};
  type = Type::kMap;
}

absl::StatusOr<Setting> ParseSettings(const std::string& yaml, std::string_view source) {
  return Converter(source, /*is_override=*/false).Parse(yaml);
}

std::map<std::string, std::string> FlatSettings(const Setting& root) {
  std::map<std::string, std::string> values;
  if (root.type == Setting::Type::kScalar) values[""] = root.text;
  for (const Setting& child : root.children) {
    for (auto& [path, value] : FlatSettings(child)) {
      const std::string key = absl::StrCat(child.key, path.empty() ? "" : ".", path);
      values[key == "kind" ? "" : key] = std::move(value);
    }
  }
  return values;
}

absl::Status PlaceSetting(std::string_view dotted, Setting value, Setting& root) {
  const std::string& origin = value.origin;
  const std::vector<std::string> path = absl::StrSplit(dotted, '.');
  if (std::ssize(path) > kMaxDepth || std::ranges::contains(path, ""))
    return BadInput(origin, ": expected a KEY.PATH such as client.optimizer.lr, found `", dotted,
                    "`");
  Setting* target = &root;
  for (const std::string& key : path) {
    target->ExpandWord();
    if (target->type == Setting::Type::kNull) target->type = Setting::Type::kMap;
    const auto found = std::ranges::find(target->children, key, &Setting::key);
    if (found != target->children.end()) {
      target = &*found;
    } else if (target->type == Setting::Type::kList) {
      return BadInput(origin, ": expected an index below ", target->children.size(), ", found `",
                      key, "`");
    } else {
      target = &target->children.emplace_back(Setting{.key = key, .origin = origin});
    }
  }
  value.key = target->key;
  *target = std::move(value);
  return absl::OkStatus();
}

absl::Status ApplyOverride(std::string_view assignment, Setting& root) {
  const std::string origin = absl::StrCat("--set ", assignment);
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos || equals + 1 == assignment.size())
    return BadInput(origin, ": expected KEY.PATH=VALUE, such as client.optimizer.lr=0.05");
  ASSIGN_OR_RETURN(
      Setting value,
      Converter(origin, /*is_override=*/true).Parse(std::string(assignment.substr(equals + 1))));
  return PlaceSetting(assignment.substr(0, equals), std::move(value), root);
}

}  // namespace fedflock
