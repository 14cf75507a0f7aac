# LibTorch as torch::torch, and what the CUDA files need as fedflock::cuda. LibTorch's own CMake
# package is not used: it wants a CUDA compiler, and no file here needs one.
#
# FEDFLOCK_CUDA_PREFIX  A conda prefix with LibTorch's CUDA build, the CUDA headers and NCCL.
# FEDFLOCK_TORCH_WHEEL  PyTorch's CUDA wheel, as bundle/build.sh lays it out. Its LibTorch and NCCL
#                       then replace those.

add_library(torch::torch INTERFACE IMPORTED)
set(torch_folder ${FEDFLOCK_CUDA_PREFIX})
set(nccl_folder ${FEDFLOCK_CUDA_PREFIX})
set(cudart_folder ${FEDFLOCK_CUDA_PREFIX})
if(FEDFLOCK_TORCH_WHEEL)
  set(torch_folder ${FEDFLOCK_TORCH_WHEEL}/torch)
  set(nccl_folder ${FEDFLOCK_TORCH_WHEEL}/nvidia/nccl)
  set(cudart_folder ${FEDFLOCK_TORCH_WHEEL}/nvidia/cu13)
  set(TORCH_INCLUDE_DIR ${torch_folder}/include)
else()
  # conda-forge's CPU and CUDA builds of one version differ only in headers for CUDA. Taking the
  # others from the CPU build lets both kinds of build share their object files.
  find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
endif()
target_include_directories(torch::torch INTERFACE
  ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)

if(NOT FEDFLOCK_CUDA_PREFIX)
  find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
  find_library(C10_LIBRARY c10 REQUIRED)
  target_link_libraries(torch::torch INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
  return()
endif()

foreach(library torch_cuda c10_cuda torch_cpu c10)
  target_link_libraries(torch::torch INTERFACE ${torch_folder}/lib/lib${library}.so)
endforeach()
# Its folder must come first, since the main environment has a LibTorch too.
list(PREPEND CMAKE_BUILD_RPATH ${torch_folder}/lib)
add_link_options(LINKER:-rpath-link,${torch_folder}/lib)

add_library(fedflock::cuda INTERFACE IMPORTED)
file(GLOB cuda_headers ${FEDFLOCK_CUDA_PREFIX}/targets/*/include)
target_include_directories(fedflock::cuda INTERFACE
  ${torch_folder}/include ${nccl_folder}/include ${cuda_headers})
target_link_libraries(fedflock::cuda INTERFACE
  ${nccl_folder}/lib/libnccl.so.2 ${cudart_folder}/lib/libcudart.so.13
  ${cudart_folder}/lib/libnvrtc.so.13)
