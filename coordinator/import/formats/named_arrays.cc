#include "coordinator/import/formats/named_arrays.h"

#include <algorithm>

#include "coordinator/import/formats/image.h"

namespace fedflock {
namespace {

// The array that `key` was `given`, or else the first of the `usual` ones that there is, if any.
absl::StatusOr<std::string> Choose(const std::vector<std::string>& names, std::string_view key,
                                   const std::string& given,
                                   std::initializer_list<std::string_view> usual) {
  if (std::ranges::contains(names, given)) return given;
  if (!given.empty()) {
    return BadInput("data.", key, ": expected the array ", Quoted(given), ", found ",
                    ListNames(names));
  }
  for (const std::string_view name : usual) {
    if (std::ranges::contains(names, name)) return std::string(name);
  }
  return "";
}

bool IsText(const NamedArray& array) {
  return array.raw.kind == 'T' || array.raw.kind == 'S' || array.raw.kind == 'U';
}

absl::StatusOr<std::vector<std::string>> StringsOf(const NamedArray& array) {
  const int64_t rows = array.raw.shape[0];
  if (ElementCount(array.raw.shape) != rows) {
    return BadInput(array.name, ": expected one string a row, found the shape ",
                    ShapeText(array.raw.shape));
  }
  if (array.raw.kind == 'T') return array.strings;
  std::vector<std::string> strings;
  strings.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) strings.push_back(StringAt(array.raw, row));
  return strings;
}

template <typename T>
void PutChannelsFirst(std::vector<T>& values, int64_t pixels, int64_t channels) {
  std::vector<T> image(pixels * channels);
  for (auto row = values.begin(); row != values.end(); row += std::ssize(image)) {
    std::copy_n(row, image.size(), image.begin());
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        row[channel * pixels + pixel] = image[pixel * channels + channel];
      }
    }
  }
}

// TensorFlow keeps grey images with no channel, and others with their channels last.
void ArrangeImages(Examples& images) {
  Shape& shape = images.shape;
  const auto could_be_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (shape.size() == 3) {
    shape.insert(shape.begin() + 1, 1);
  } else if (shape.size() == 4 && could_be_channels(shape[3]) && !could_be_channels(shape[1])) {
    std::visit([&](auto& x) { PutChannelsFirst(x, shape[1] * shape[2], shape[3]); }, images.x);
    shape = {shape[0], shape[3], shape[1], shape[2]};
  }
}

absl::StatusOr<Examples> NumbersOf(const NamedArray& array, int64_t first_row, int64_t rows) {
  if (IsText(array)) {
    return BadInput(array.name, ": expected numbers, to join with other arrays, found strings");
  }
  RawArray part = array.raw;
  const int64_t row_bytes = std::ssize(part.bytes) / part.shape[0];
  part.bytes = part.bytes.substr(first_row * row_bytes, rows * row_bytes);
  part.shape[0] = rows;
  part.first_row += first_row;
  ASSIGN_OR_RETURN(Examples examples, Prefixed(array.name, FeaturesFrom(part)));
  if (array.name == "image" || array.name == "pixels") ArrangeImages(examples);
  return examples;
}

// Each row is the flattened rows of `parts`, as they are.
absl::StatusOr<Examples> Join(const std::vector<Examples>& parts) {
  const int64_t rows = parts[0].shape[0];
  int64_t width = 0;
  for (const Examples& part : parts) width += ElementCount(part.shape) / rows;
  RETURN_IF_ERROR(CheckSize({rows, width}, sizeof(float)));
  std::vector<float> joined;
  joined.reserve(rows * width);
  for (int64_t row = 0; row < rows; ++row) {
    for (const Examples& part : parts) {
      std::visit(
          [&](const auto& x) {
            const int64_t size = std::ssize(x) / rows;
            joined.insert(joined.end(), x.begin() + row * size, x.begin() + (row + 1) * size);
          },
          part.x);
    }
  }
  return Examples{.shape = {rows, width}, .x = std::move(joined)};
}

// Converts a slice of the rows at a time, so that memory holds no second copy of the arrays.
absl::Status AddNumbers(const std::vector<const NamedArray*>& arrays, RowWriter& writer) {
  constexpr int64_t kSliceBytes = 1 << 20;
  const int64_t rows = arrays[0]->raw.shape[0];
  int64_t step = rows;
  if (std::ranges::none_of(arrays, [](const auto* array) { return array->raw.fortran_order; })) {
    for (const NamedArray* array : arrays) {
      step = std::min(step, 1 + kSliceBytes / (1 + std::ssize(array->raw.bytes) / rows));
    }
  }
  for (int64_t first = 0; first < rows; first += step) {
    std::vector<Examples> parts;
    for (const NamedArray* array : arrays) {
      ASSIGN_OR_RETURN(parts.emplace_back(),
                       NumbersOf(*array, first, std::min(step, rows - first)));
    }
    ASSIGN_OR_RETURN(const Examples slice, parts.size() == 1 ? std::move(parts[0]) : Join(parts));
    RETURN_IF_ERROR(writer.Add(slice));
  }
  return absl::OkStatus();
}

absl::Status AddLabels(const NamedArray& labels, RowWriter& rows) {
  if (IsText(labels)) {
    ASSIGN_OR_RETURN(const auto names, StringsOf(labels));
    for (const std::string& name : names) RETURN_IF_ERROR(rows.AddLabel(name));
    return absl::OkStatus();
  }
  const int64_t count = labels.raw.shape[0];
  ASSIGN_OR_RETURN(const auto targets, Prefixed(labels.name, TargetsFrom(labels.raw, count)));
  return Prefixed(labels.name, rows.AddTargets(targets, std::ssize(targets) / count));
}

absl::StatusOr<IdColumn> ClientsOf(const NamedArray& ids) {
  if (ids.raw.kind != 'T') return Prefixed(ids.name, ClientsFrom(ids.raw, ids.raw.shape[0]));
  ASSIGN_OR_RETURN(const auto names, StringsOf(ids));
  return WithIds(NumberClients(names), [&](int64_t row) { return names[row]; });
}

// `owners` is null unless an array names the clients.
absl::Status AddTexts(const NamedArray& array, bool labelled, const NamedArray* owners,
                      Reading& reading) {
  ASSIGN_OR_RETURN(const auto texts, StringsOf(array));
  IdColumn clients;
  if (owners != nullptr) {
    ASSIGN_OR_RETURN(clients, ClientsOf(*owners));
  }
  for (size_t row = 0; row < texts.size(); ++row) {
    if (IsImage(texts[row])) {
      return BadInput(array.name, ": expected pixels or text, found a PNG or JPEG file");
    }
    RETURN_IF_ERROR(labelled ? reading.text.AddLabelled(texts[row], reading.rows)
                             : reading.text.AddSnippet(texts[row], reading.rows));
    // A snippet may have made several rows.
    if (owners != nullptr)
      RETURN_IF_ERROR(reading.rows.EndClient(clients.ids[clients.numbers[row]]));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> ArrayChoice::Names() const {
  std::vector<std::string> all = features;
  all.insert(all.end(), {label, client});
  std::vector<std::string> names;
  for (const std::string& name : all) {
    if (!name.empty() && !std::ranges::contains(names, name)) names.push_back(name);
  }
  return names;
}

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kMaxListed = 10;
  std::vector<std::string> shown;
  for (const std::string& name : absl::MakeSpan(names).subspan(0, kMaxListed)) {
    shown.push_back(Quoted(name));
  }
  if (names.size() > kMaxListed) shown.emplace_back("...");
  return names.empty() ? "none" : absl::StrJoin(shown, ", ");
}

absl::StatusOr<ArrayChoice> ChooseArrays(const std::vector<std::string>& names,
                                         const Reading& reading) {
  const pb::Data& keys = reading.keys;
  ArrayChoice choice;
  std::vector<std::string> given(keys.features().begin(), keys.features().end());
  if (given.empty()) given.emplace_back();
  for (const std::string& name : given) {
    ASSIGN_OR_RETURN(
        choice.features.emplace_back(),
        Choose(names, "features", name, {"x", "pixels", "image", "snippets", "tokens"}));
    if (choice.features.back().empty()) {
      return BadInput("expected the array `x`, found ", ListNames(names),
                      ". Name the arrays of the features in data.features");
    }
  }
  ASSIGN_OR_RETURN(choice.label, Choose(names, "label", keys.label(), {"y", "label", "labels"}));
  // A test file need not name clients.
  if (reading.training != nullptr && !keys.client().empty() &&
      !std::ranges::contains(names, keys.client()))
    return choice;
  ASSIGN_OR_RETURN(choice.client, Choose(names, "client", keys.client(), {"client"}));
  return choice;
}

absl::Status AddArrays(absl::Span<const NamedArray> arrays, const ArrayChoice& choice,
                       Reading& reading) {
  const auto find = [&](const std::string& name) -> const NamedArray* {
    return name.empty() ? nullptr : std::ranges::find(arrays, name, &NamedArray::name);
  };
  const NamedArray& first = *find(choice.features[0]);
  const int64_t rows = first.raw.shape[0];
  for (const NamedArray& array : arrays)
    RETURN_IF_ERROR(CheckRows(array.name, array.raw.shape, rows));
  const NamedArray* labels = find(choice.label);
  const NamedArray* owners = find(choice.client);
  if (labels != nullptr) RETURN_IF_ERROR(AddLabels(*labels, reading.rows));
  if (choice.features.size() == 1 && IsText(first)) {
    return AddTexts(first, labels != nullptr, owners, reading);
  }
  if (labels == nullptr) {
    if (!reading.keys.reconstruct()) {
      return BadInput("expected the array `y`, found none. Name that of the labels in data.label");
    }
    RETURN_IF_ERROR(reading.rows.AddTargets(std::vector<float>(rows)));
  }
  std::vector<const NamedArray*> features(choice.features.size());
  std::ranges::transform(choice.features, features.begin(), find);
  RETURN_IF_ERROR(AddNumbers(features, reading.rows));
  if (owners == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const IdColumn clients, ClientsOf(*owners));
  return reading.rows.AddClients(clients);
}

absl::Status CheckRows(std::string_view name, const Shape& shape, int64_t rows) {
  if (!shape.empty() && shape[0] == rows) return absl::OkStatus();
  return BadInput(name, ": expected the shape [", rows, "] or [", rows,
                  ", ...], a row for each example, found ", ShapeText(shape));
}

}  // namespace fedflock
