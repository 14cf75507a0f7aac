#pragma once

#include <c10/core/Device.h>
#include <gtest/gtest.h>

#include <string>

#include "worker/device/devices.h"

namespace fedflock {

// A test that runs once on the CPU and once on a GPU, where it skips if there is none.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (device().is_cuda() && CountGpus() == 0) GTEST_SKIP() << "no GPU";
    UseDevice(device().str());
  }
  static c10::Device device() { return {GetParam() == "cuda" ? "cuda:0" : "cpu"}; }
};

#define INSTANTIATE_ON_DEVICES(suite)                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace fedflock
