fedflock_library(fedflock_collective
  FOLDERS collective device
  LINKS fedflock_rpc torch::torch DNNL::dnnl hwy::hwy)
fedflock_library(fedflock_worker
  FOLDERS . engine engine/fused engine/learners engine/native engine/torch engine/user federated federated/methods flat gossip
  LINKS fedflock_model fedflock_collective absl::crc32c
  PRECOMPILE <ATen/core/Tensor.h> <ATen/TensorOperators.h>)

# Kernels are built for AVX-512, AVX2 and the baseline (NEON on Arm), and chosen at run time.
target_compile_definitions(fedflock_collective PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")
target_compile_options(fedflock_collective PRIVATE -fopenmp-simd)
target_compile_options(fedflock_worker PRIVATE -fopenmp-simd)
set(vectorize -O3 -fno-math-errno -fno-trapping-math)
file(GLOB native_kernels CONFIGURE_DEPENDS engine/learners/*.cc engine/native/*.cc gossip/scores.cc gossip/learner_merges.cc)
fedflock_compile_with("${vectorize}" ${native_kernels})
# Without fused multiply-adds, the server step gives the same bits on every CPU.
fedflock_compile_with("${vectorize};-ffp-contract=off" flat/kernels.cc flat/optimizer.cc)

if(FEDFLOCK_CUDA_PREFIX)
  file(GLOB kernel_files CONFIGURE_DEPENDS kernels/* flat/formulas.h)
  set(embed ${PROJECT_SOURCE_DIR}/cmake/kernel_files.cmake)
  add_custom_command(OUTPUT kernel_files.cc DEPENDS ${kernel_files} ${embed}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cc -P ${embed}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_library(fedflock_cuda OBJECT cuda/describe.cc cuda/gpu.cc cuda/nccl_collective.cc
    cuda/runtime_compiler.cc kernel_files.cc)
  target_link_libraries(fedflock_cuda PRIVATE fedflock::cuda torch::torch fedflock_base)
  target_link_libraries(fedflock_worker PRIVATE fedflock_cuda)
else()
  target_sources(fedflock_worker PRIVATE cuda/no_cuda.cc)
endif()

add_executable(fedflock-worker main.cc)
target_link_libraries(fedflock-worker PRIVATE fedflock_worker CLI11::CLI11)
target_compile_options(fedflock-worker PRIVATE -O0)
# LibTorch has a oneDNN of its own, whose inline functions must not bind to this program's.
target_link_options(fedflock-worker PRIVATE LINKER:--exclude-libs,ALL)
