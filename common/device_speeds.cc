#include "common/device_speeds.h"

#include <cmath>

#include "common/data/stored_vectors.h"

namespace fedflock {
namespace {

std::string MeansName(int speed) { return absl::StrCat(kSpeedKeys[speed], ".means"); }
std::string DeviationsName(int speed) { return absl::StrCat(kSpeedKeys[speed], ".deviations"); }

bool IsValid(const SpeedTable& table, const pb::Rate::File& file, int64_t clients) {
  return std::ssize(table.means) >= (file.in_order() ? clients : 1) &&
         (table.deviations.empty() || table.deviations.size() == table.means.size()) &&
         std::ranges::all_of(table.means,
                             [](float mean) { return mean > 0 && std::isfinite(mean); }) &&
         std::ranges::all_of(table.deviations,
                             [](float deviation) { return std::isfinite(deviation); });
}

}  // namespace

const pb::Rate* RateOf(const pb::Devices& devices, int speed) {
  const std::array rates{&devices.examples_per_second(), &devices.download_bytes_per_second(),
                         &devices.upload_bytes_per_second()};
  return rates[speed]->kind_case() == pb::Rate::KIND_NOT_SET ? nullptr : rates[speed];
}

absl::StatusOr<std::string> DeviceSpeeds::Put(const BlobStore& blobs) const {
  TensorFile file;
  for (int speed = 0; speed < kSpeeds; ++speed) {
    file.tensors[MeansName(speed)] = VectorView(tables[speed].means);
    file.tensors[DeviationsName(speed)] = VectorView(tables[speed].deviations);
  }
  return PutTensors(file, blobs);
}

absl::StatusOr<DeviceSpeeds> DeviceSpeeds::Load(const std::string& hash, const pb::Devices& devices,
                                                int64_t clients, const BlobStore& blobs) {
  DeviceSpeeds speeds;
  for (int speed = 0; speed < kSpeeds; ++speed) {
    const pb::Rate* rate = RateOf(devices, speed);
    if (rate == nullptr || !rate->has_file()) continue;
    ASSIGN_OR_RETURN(const MappedFile blob, blobs.Map(hash));
    const absl::StatusOr<TensorFile> file = ParseSafetensors(blob.bytes());
    SpeedTable& table = speeds.tables[speed];
    if (!file.ok() || !FindVector(*file, MeansName(speed), table.means) ||
        !FindVector(*file, DeviationsName(speed), table.deviations) ||
        !IsValid(table, rate->file(), clients))
      return absl::DataLossError(
          absl::StrCat("blob ", hash, " holds no speeds for devices.", kSpeedKeys[speed]));
  }
  return speeds;
}

}  // namespace fedflock
