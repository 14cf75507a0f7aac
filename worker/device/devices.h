#pragma once

#include <string>

namespace fedflock {

int CountGpus();

// Makes "cpu" or "cuda:N" the calling thread's device, on which fp32 then means fp32.
void UseDevice(const std::string& device);

// What `fedflock doctor` prints.
std::string DescribeMachine();

}  // namespace fedflock
