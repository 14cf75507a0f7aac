#include "worker/engine/native/argument_reader.h"

#include <algorithm>

namespace fedflock {

std::string_view ArgumentReader::Tensor(std::string_view name) {
  const pb::Argument* argument = Read(name, pb::Argument::kTensor);
  return argument == nullptr ? std::string_view() : argument->tensor();
}

std::string_view ArgumentReader::Text(std::string_view name, std::string_view fallback) {
  const pb::Argument* argument = Read(name, pb::Argument::kText);
  return argument == nullptr ? fallback : argument->text();
}

bool ArgumentReader::Flag(std::string_view name, bool fallback) {
  const pb::Argument* argument = Read(name, pb::Argument::kFlag);
  return argument == nullptr ? fallback : argument->flag();
}

int64_t ArgumentReader::Integer(std::string_view name, int64_t fallback) {
  const pb::Argument* argument = Read(name, pb::Argument::kInteger);
  return argument == nullptr ? fallback : argument->integer();
}

double ArgumentReader::Real(std::string_view name, double fallback) {
  if (const pb::Argument* whole = Read(name, pb::Argument::kInteger))
    return static_cast<double>(whole->integer());
  const pb::Argument* argument = Read(name, pb::Argument::kReal);
  return argument == nullptr ? fallback : argument->real();
}

Shape ArgumentReader::Integers(std::string_view name) {
  if (const pb::Argument* one = Read(name, pb::Argument::kInteger)) return {one->integer()};
  const pb::Argument* argument = Read(name, pb::Argument::kIntegers);
  if (argument == nullptr) return {};
  return {argument->integers().values().begin(), argument->integers().values().end()};
}

std::optional<std::string_view> ArgumentReader::Unread() const {
  std::optional<std::string_view> first;
  for (const auto& [name, argument] : node_->arguments()) {
    if (argument.value_case() == pb::Argument::VALUE_NOT_SET ||
        std::ranges::contains(read_, &argument)) {
      continue;
    }
    if (!first || name < *first) first = name;
  }
  return first;
}

const pb::Argument* ArgumentReader::Read(std::string_view name, pb::Argument::ValueCase kind) {
  const pb::Argument& argument = ArgumentOf(*node_, name);
  return argument.value_case() == kind ? read_.emplace_back(&argument) : nullptr;
}

}  // namespace fedflock
