#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "common/data/blob_store.h"
#include "proto/methods.pb.h"

namespace fedflock {

// A device's three speeds.
enum Speed : uint8_t { kCompute, kDownload, kUpload, kSpeeds };
inline constexpr std::array<std::string_view, kSpeeds> kSpeedKeys{
    "examples_per_second", "download_bytes_per_second", "upload_bytes_per_second"};

// Null where the key is not given.
const pb::Rate* RateOf(const pb::Devices& devices, int speed);

// A file's speeds, in the unit of their key. The means are above zero.
struct SpeedTable {
  std::vector<float> means;
  // Empty, or one for each mean.
  std::vector<float> deviations;
};

// Empty for a speed that has no file.
struct DeviceSpeeds {
  std::array<SpeedTable, kSpeeds> tables;

  absl::StatusOr<std::string> Put(const BlobStore& blobs) const;
  // Checks the tables against the keys. With no file among those, it needs no blob.
  static absl::StatusOr<DeviceSpeeds> Load(const std::string& hash, const pb::Devices& devices,
                                           int64_t clients, const BlobStore& blobs);
};

}  // namespace fedflock
