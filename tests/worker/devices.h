#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/worker/emulated_gpu.h"
#include "worker/cuda/cuda.h"
#include "worker/devices.h"

namespace fedflock {

// A test that runs once on the CPU and once on a GPU, where it skips if there is none.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && CountGpus() == 0) GTEST_SKIP() << "no GPU";
    device_ = GetParam() == "emulated" ? MakeEmulatedGpu()
                                       : OpenDevice(GetParam() == "cuda" ? "cuda:0" : "cpu");
    device_->BeginRun(pb::Experiment::fp32);
  }
  Device& device() const { return *device_; }
  at::Device where() const { return device_->torch(); }

 private:
  std::unique_ptr<Device> device_;
};

#define INSTANTIATE_ON_DEVICES(suite)                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

// The same for a GPU's kernels, which a CPU runs in emulation.
using KernelTest = DeviceTest;

#define INSTANTIATE_ON_GPUS(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("emulated", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace fedflock
