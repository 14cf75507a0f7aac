#include "coordinator/import/formats/npz.h"

#include "absl/strings/strip.h"
#include "coordinator/import/formats/named_arrays.h"
#include "coordinator/import/formats/npy.h"
#include "coordinator/import/formats/zip.h"

namespace fedflock {
namespace {

std::string ArrayName(std::string_view member) {
  return std::string(absl::StripSuffix(member, ".npy"));
}

}  // namespace

absl::Status ReadNpz(std::string_view bytes, Reading& reading) {
  std::vector<std::string> names;
  const auto list = [&](const std::string& member) {
    names.push_back(ArrayName(member));
    return false;
  };
  RETURN_IF_ERROR(ReadZip(bytes, list).status());
  ASSIGN_OR_RETURN(const ArrayChoice choice, ChooseArrays(names, reading));
  const std::vector<std::string> chosen = choice.Names();
  const auto is_chosen = [&](const std::string& member) {
    return std::ranges::contains(chosen, ArrayName(member));
  };
  ASSIGN_OR_RETURN(const auto members, ReadZip(bytes, is_chosen));
  std::vector<NamedArray> arrays;
  for (const auto& [member, contents] : members) {
    NamedArray& array = arrays.emplace_back(ArrayName(member));
    ASSIGN_OR_RETURN(array.raw, Prefixed(array.name, ParseNpy(contents)));
  }
  return AddArrays(arrays, choice, reading);
}

}  // namespace fedflock
