#include "coordinator/import/formats/hdf5_file.h"

#include <hdf5.h>

#include <utility>

#include "coordinator/import/formats/named_arrays.h"

namespace fedflock {
namespace {

// Rows are read in batches of about this size.
constexpr int64_t kBatchBytes = 16 << 20;
constexpr int64_t kMaxRowBytes = 1 << 30;
// A chunk that is not cached is decompressed again for each batch that it has a part in.
constexpr size_t kChunkCacheBytes = 128 << 20;

// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

// The error of the call that has just failed.
absl::Status Damaged() {
  std::string cause;
  // The deepest entry that is not about the search for a plugin, which is switched off.
  const auto note = [](unsigned /*depth*/, const H5E_error2_t* error, void* text) {
    if (error->maj_num != H5E_PLUGIN) {
      *static_cast<std::string*>(text) = absl::NullSafeStringView(error->desc);
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, note, &cause);
  if (cause.starts_with("required filter")) {
    return BadInput("expected arrays that are plain or compressed with gzip, found that the ",
                    Printable(cause));
  }
  return BadInput("the HDF5 file is cut off or damaged: ", Printable(cause));
}

absl::StatusOr<Handle> Own(hid_t id) {
  if (id < 0) return Damaged();
  return Handle(id);
}

absl::StatusOr<std::vector<std::string>> NamesIn(const Handle& group) {
  std::vector<std::string> names;
  const auto note = [](hid_t /*group*/, const char* name, const H5L_info2_t* /*link*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  if (H5Literate2(*group, H5_INDEX_NAME, H5_ITER_INC, nullptr, note, &names) < 0) return Damaged();
  return names;
}

absl::StatusOr<Handle> OpenMember(const Handle& group, const std::string& name) {
  // With a slash, a name would be a path, and could lead through any link.
  if (name.contains('/')) return BadInput("expected a name, found a path");
  H5L_info2_t link{};
  if (H5Lget_info2(*group, name.c_str(), &link, H5P_DEFAULT) < 0) return Damaged();
  if (link.type != H5L_TYPE_HARD) {
    return BadInput("expected data in this file, found a link, which is never followed");
  }
  return Own(H5Oopen(*group, name.c_str(), H5P_DEFAULT));
}

// An open array, which gives a batch of rows at a time.
class Dataset {
 public:
  static absl::StatusOr<Dataset> Open(const Handle& group, const std::string& name) {
    Dataset result;
    result.name_ = name;
    ASSIGN_OR_RETURN(result.data_, OpenMember(group, name));
    if (H5Iget_type(*result.data_) != H5I_DATASET)
      return BadInput("expected an array, found a group");
    RETURN_IF_ERROR(result.CheckStorage());
    RETURN_IF_ERROR(result.FindType());
    RETURN_IF_ERROR(result.FindShape());
    return result;
  }

  const std::string& name() const { return name_; }
  const Shape& shape() const { return form_.shape; }
  int64_t row_bytes() const { return ElementCount(shape()) / shape()[0] * form_.item_bytes; }

  // The result points into this, until the next call.
  absl::StatusOr<NamedArray> Read(int64_t first_row, int64_t rows) {
    NamedArray array{name_, form_};
    array.raw.shape[0] = rows;
    array.raw.first_row = first_row;
    const std::vector<hsize_t> sizes(array.raw.shape.begin(), array.raw.shape.end());
    std::vector<hsize_t> start(sizes.size());
    start[0] = first_row;
    const Handle memory(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
    H5Sselect_hyperslab(*space_, H5S_SELECT_SET, start.data(), nullptr, sizes.data(), nullptr);
    const auto read = [&](void* into) {
      return H5Dread(*data_, *type_, *memory, *space_, H5P_DEFAULT, into) < 0 ? Damaged()
                                                                              : absl::OkStatus();
    };
    if (form_.kind != 'T') {
      bytes_.resize(rows * row_bytes());
      RETURN_IF_ERROR(read(bytes_.data()));
      array.raw.bytes = bytes_;
      return array;
    }
    std::vector<char*> strings(ElementCount(array.raw.shape));
    RETURN_IF_ERROR(read(static_cast<void*>(strings.data())));
    for (const char* text : strings) array.strings.emplace_back(absl::NullSafeStringView(text));
    H5Treclaim(*type_, *memory, H5P_DEFAULT, static_cast<void*>(strings.data()));
    return array;
  }

 private:
  // This must come first: even asking a virtual array for its shape may open other files.
  absl::Status CheckStorage() const {
    ASSIGN_OR_RETURN(const Handle creation, Own(H5Dget_create_plist(*data_)));
    if (H5Pget_layout(*creation) == H5D_VIRTUAL || H5Pget_external_count(*creation) != 0) {
      return BadInput("expected data in this file, found an array that is stored in others, which ",
                      "are never opened");
    }
    return absl::OkStatus();
  }

  absl::Status FindType() {
    ASSIGN_OR_RETURN(Handle stored, Own(H5Dget_type(*data_)));
    H5T_class_t sort = H5Tget_class(*stored);
    // h5py stores bools as an enumeration.
    if (sort != H5T_STRING && sort != H5T_FLOAT && sort != H5T_INTEGER && sort != H5T_ENUM) {
      return BadInput("expected numbers or strings, found records, lists or references");
    }
    if (sort == H5T_FLOAT) {
      form_.kind = 'f';
      type_ = Handle(H5Tcopy(H5Tget_size(*stored) > 4 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT));
    } else {
      ASSIGN_OR_RETURN(type_, Own(H5Tget_native_type(*stored, H5T_DIR_ASCEND)));
      if (sort == H5T_STRING) {
        form_.kind = H5Tis_variable_str(*type_) > 0 ? 'T' : 'S';
      } else {
        form_.kind = H5Tget_sign(*type_) == H5T_SGN_NONE ? 'u' : 'i';
      }
    }
    form_.item_bytes = static_cast<int64_t>(H5Tget_size(*type_));
    return absl::OkStatus();
  }

  absl::Status FindShape() {
    ASSIGN_OR_RETURN(space_, Own(H5Dget_space(*data_)));
    hsize_t sizes[H5S_MAX_RANK];
    const int rank = H5Sget_simple_extent_dims(*space_, sizes, nullptr);
    if (rank < 0) return Damaged();
    for (const hsize_t size : absl::MakeSpan(sizes, rank)) {
      form_.shape.push_back(static_cast<int64_t>(std::min<hsize_t>(size, INT64_MAX)));
    }
    if (rank > 0 && shape()[0] == 0) return absl::OkStatus();
    RETURN_IF_ERROR(CheckSize(shape(), form_.item_bytes));
    if (row_bytes() > kMaxRowBytes) {
      return BadInput("expected rows of at most 1 GiB, found the shape ", ShapeText(shape()));
    }
    if (H5Dget_storage_size(*data_) == 0) {
      return BadInput("expected values of the shape ", ShapeText(shape()), ", found none written");
    }
    return absl::OkStatus();
  }

  std::string name_;
  Handle data_;
  Handle space_;
  // As the values are read into memory.
  Handle type_;
  RawArray form_;
  std::string bytes_;
};

// `share` is the group's part of the file's bytes.
absl::Status ReadGroup(const Handle& group, bool is_client, int64_t share, Reading& reading) {
  ASSIGN_OR_RETURN(const auto names, NamesIn(group));
  ASSIGN_OR_RETURN(ArrayChoice choice, ChooseArrays(names, reading));
  if (is_client && reading.keys.client().empty()) choice.client.clear();
  std::vector<Dataset> datasets;
  for (const std::string& name : choice.Names()) {
    ASSIGN_OR_RETURN(Dataset dataset, Prefixed(Printable(name), Dataset::Open(group, name)));
    datasets.push_back(std::move(dataset));
  }
  const int64_t rows = datasets[0].shape()[0];
  // A string of no fixed width counts as this much.
  int64_t row_bytes = 256;
  for (const Dataset& dataset : datasets) {
    RETURN_IF_ERROR(CheckRows(dataset.name(), dataset.shape(), rows));
    if (rows > 0) row_bytes += dataset.row_bytes();
  }
  const int64_t batch = CeilDiv(kBatchBytes, row_bytes);
  for (int64_t first = 0; first < rows; first += batch) {
    std::vector<NamedArray> arrays;
    for (Dataset& dataset : datasets) {
      ASSIGN_OR_RETURN(
          arrays.emplace_back(),
          Prefixed(dataset.name(), dataset.Read(first, std::min(batch, rows - first))));
    }
    RETURN_IF_ERROR(AddArrays(arrays, choice, reading));
    reading.meter.Advance(share / CeilDiv(rows, batch));
  }
  return absl::OkStatus();
}

absl::Status ReadClient(const Handle& examples, const std::string& id, int64_t share,
                        Reading& reading) {
  ASSIGN_OR_RETURN(const Handle group, OpenMember(examples, id));
  if (H5Iget_type(*group) != H5I_GROUP) return BadInput("expected a group, found an array");
  RETURN_IF_ERROR(ReadGroup(group, /*is_client=*/true, share, reading));
  return reading.keys.client().empty() ? reading.rows.EndClient(id) : absl::OkStatus();
}

}  // namespace

absl::Status ReadHdf5(const fs::path& path, Reading& reading) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  // A file could otherwise have a library loaded, by naming its filter.
  H5PLset_loading_state(0);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(*access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
  H5Pset_cache(*access, 0, /*rdcc_nslots=*/4099, kChunkCacheBytes, /*rdcc_w0=*/1);
  ASSIGN_OR_RETURN(const Handle file, Own(H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access)));
  hsize_t size = 0;
  H5Fget_filesize(*file, &size);
  const auto bytes = static_cast<int64_t>(size);

  Handle examples;
  if (H5Lexists(*file, "examples", H5P_DEFAULT) > 0) {
    ASSIGN_OR_RETURN(examples, Prefixed("examples", OpenMember(file, "examples")));
  }
  if (H5Iget_type(*examples) != H5I_GROUP)
    return ReadGroup(file, /*is_client=*/false, bytes, reading);
  ASSIGN_OR_RETURN(const auto ids, NamesIn(examples));
  for (const std::string& id : ids) {
    RETURN_IF_ERROR(Prefixed("client " + Quoted(id),
                             ReadClient(examples, id, bytes / std::ssize(ids), reading)));
  }
  return absl::OkStatus();
}

}  // namespace fedflock
