#pragma once

#include <cstdint>

// All that kernels know of CUDA. The tests have a second version, for running them on a CPU.

#define FEDFLOCK_KERNEL(name, threads, ...)                            \
  extern "C" __global__ void __launch_bounds__(threads)                \
      name(const __grid_constant__ __VA_ARGS__::Arguments arguments) { \
    __VA_ARGS__::Run(arguments);                                       \
  }
// For functions that index arrays, which stay in registers only where every index is a constant.
#define FEDFLOCK_INLINE __forceinline__
#define FEDFLOCK_UNROLL _Pragma("unroll")
#define FEDFLOCK_NO_UNROLL _Pragma("unroll 1")
#define FEDFLOCK_UNROLL_SOME _Pragma("unroll 8")
#define FEDFLOCK_GLOBAL __device__

namespace fedflock::kernels {

// A grid is rows of blocks.
FEDFLOCK_INLINE int GridRow() { return blockIdx.y; }
FEDFLOCK_INLINE int GridRows() { return gridDim.y; }
FEDFLOCK_INLINE unsigned BlockInRow() { return blockIdx.x; }
FEDFLOCK_INLINE unsigned ThreadInBlock() { return threadIdx.x; }
FEDFLOCK_INLINE unsigned ThreadInRow() { return blockIdx.x * blockDim.x + threadIdx.x; }
FEDFLOCK_INLINE unsigned ThreadsInRow() { return gridDim.x * blockDim.x; }

FEDFLOCK_INLINE float FloatOf(uint32_t bits) { return __uint_as_float(bits); }
FEDFLOCK_INLINE uint32_t BitsOf(float value) { return __float_as_uint(value); }
FEDFLOCK_INLINE int64_t Nearest(double value) { return __double2ll_rn(value); }
// Each digit of `selector`, from the lowest, picks one of the eight bytes.
FEDFLOCK_INLINE uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

FEDFLOCK_INLINE uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

FEDFLOCK_INLINE uint32_t RoundToTf32(float value) {
  uint32_t bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

// One access of 1, 2, 4, 8 or 16 bytes, aligned to its size.
template <int kBytes>
FEDFLOCK_INLINE void LoadWords(const void* from, uint32_t* words) {
  if constexpr (kBytes == 16) {
    const uint4 all = *static_cast<const uint4*>(from);
    words[0] = all.x, words[1] = all.y, words[2] = all.z, words[3] = all.w;
  } else if constexpr (kBytes == 8) {
    const uint2 all = *static_cast<const uint2*>(from);
    words[0] = all.x, words[1] = all.y;
  } else if constexpr (kBytes == 4) {
    words[0] = *static_cast<const uint32_t*>(from);
  } else if constexpr (kBytes == 2) {
    words[0] = *static_cast<const uint16_t*>(from);
  } else {
    words[0] = *static_cast<const uint8_t*>(from);
  }
}

template <int kBytes>
FEDFLOCK_INLINE void StoreWords(const uint32_t* words, void* to) {
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(to) = {words[0], words[1]};
  } else if constexpr (kBytes == 4) {
    *static_cast<uint32_t*>(to) = words[0];
  } else if constexpr (kBytes == 2) {
    *static_cast<uint16_t*>(to) = words[0];
  } else {
    *static_cast<uint8_t*>(to) = words[0];
  }
}

FEDFLOCK_INLINE void AtomicAdd(int64_t* sum, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(value));
}
FEDFLOCK_INLINE void AtomicAdd(uint32_t* sum, uint32_t value) { atomicAdd(sum, value); }
FEDFLOCK_INLINE void AtomicMax(uint32_t* largest, uint32_t value) { atomicMax(largest, value); }

// All lanes of a warp call these three together. This one gives that of the lane `mask` away.
FEDFLOCK_INLINE uint32_t Exchange(uint32_t value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}

// sums += left * right, in the fragments of PTX's mma.m16n8k16 and mma.m16n8k8.
FEDFLOCK_INLINE void MultiplyBf16(const uint32_t (&left)[4], const uint32_t (&right)[2],
                                  float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

FEDFLOCK_INLINE void MultiplyTf32(const uint32_t (&left)[4], const uint32_t (&right)[2],
                                  float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

FEDFLOCK_INLINE char* SharedMemory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}
FEDFLOCK_INLINE void AwaitBlock() { __syncthreads(); }

// Starts copying 16 bytes to shared memory, or zeros where they are not `wanted`. Those that are
// `reused` stay in the first-level cache.
template <bool kReused>
FEDFLOCK_INLINE void StartCopy(const void* from, bool wanted, char* to) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const int bytes = wanted ? 16 : 0;
  if constexpr (kReused) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes));
  }
}
FEDFLOCK_INLINE void EndCopyGroup() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups but the last few.
template <int kLeft>
FEDFLOCK_INLINE void AwaitCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
}

}  // namespace fedflock::kernels
