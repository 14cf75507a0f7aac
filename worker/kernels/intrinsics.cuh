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

// Or whichever is not a number.
FEDFLOCK_INLINE float Larger(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

// Keeps an address in registers. The compiler would work it out anew for each access.
template <typename T>
FEDFLOCK_INLINE T* Kept(T* address) {
  asm("" : "+l"(address));
  return address;
}

// In one instruction.
FEDFLOCK_INLINE const char* Advanced(const char* address, int count, int size) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(size));
  return address;
}

// One access to global memory of 1, 2, 4, 8 or 16 bytes, aligned to its size. A load that is not
// `wanted` gives zeros. Loads may be moved past stores that do not depend on them.
template <int kBytes>
FEDFLOCK_INLINE void LoadWords(const void* from, uint32_t* words, bool wanted = true) {
#define FEDFLOCK_LOAD(type, targets)                                                  \
  asm("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" type " " targets ", [%4];}" \
      : "+r"(all[0]), "+r"(all[1]), "+r"(all[2]), "+r"(all[3])                        \
      : "l"(from), "r"(int{wanted}))
  uint32_t all[4] = {};
  if constexpr (kBytes == 16) FEDFLOCK_LOAD(".v4.u32", "{%0,%1,%2,%3}");
  if constexpr (kBytes == 8) FEDFLOCK_LOAD(".v2.u32", "{%0,%1}");
  if constexpr (kBytes == 4) FEDFLOCK_LOAD(".u32", "%0");
  if constexpr (kBytes == 2) FEDFLOCK_LOAD(".u16", "%0");
  if constexpr (kBytes == 1) FEDFLOCK_LOAD(".u8", "%0");
  FEDFLOCK_UNROLL
  for (int i = 0; i < (kBytes + 3) / 4; ++i) words[i] = all[i];
#undef FEDFLOCK_LOAD
}

template <int kBytes>
FEDFLOCK_INLINE void StoreWords(const uint32_t* words, void* to) {
#define FEDFLOCK_STORE(type, sources)                                                          \
  asm volatile("st.global" type " [%4], " sources ";" ::"r"(words[0]), "r"(words[kBytes > 4]), \
               "r"(words[kBytes > 8 ? 2 : 0]), "r"(words[kBytes > 8 ? 3 : 0]), "l"(to))
  if constexpr (kBytes == 16) FEDFLOCK_STORE(".v4.u32", "{%0,%1,%2,%3}");
  if constexpr (kBytes == 8) FEDFLOCK_STORE(".v2.u32", "{%0,%1}");
  if constexpr (kBytes == 4) FEDFLOCK_STORE(".u32", "%0");
  if constexpr (kBytes == 2) FEDFLOCK_STORE(".u16", "%0");
  if constexpr (kBytes == 1) FEDFLOCK_STORE(".u8", "%0");
#undef FEDFLOCK_STORE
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

// Four 8x8 matrices of bf16 from shared memory, as PTX's ldmatrix: each lane names one line of one.
template <bool kTransposed>
FEDFLOCK_INLINE void LoadMatrices(const char* line, uint32_t (&words)[4]) {
#define FEDFLOCK_LOAD(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(line))))
  if constexpr (kTransposed) FEDFLOCK_LOAD(".trans");
  if constexpr (!kTransposed) FEDFLOCK_LOAD("");
#undef FEDFLOCK_LOAD
}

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
