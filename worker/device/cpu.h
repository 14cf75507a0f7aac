#pragma once

#include <string>

namespace fedflock {

// Sets up the allocator and the choice of vector instructions. Call it once, before any thread.
void PrepareProcess();

// Makes the calling thread one that computes: alone, and with denormals flushed to zero.
void PrepareComputeThread();

// Whether this CPU multiplies bf16 in hardware.
bool CpuHasBf16();
bool CpuHasAmx();

// Such as "AVX-512, bf16".
std::string DescribeCpu();

}  // namespace fedflock
