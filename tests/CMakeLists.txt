add_subdirectory(coordinator/import)
add_subdirectory(fuzz)

fedflock_test(common_test FOLDERS common LINKS fedflock_model fedflock_rpc)
fedflock_test(coordinator_test FOLDERS coordinator LINKS fedflock_coordinator)
fedflock_test(worker_test FOLDERS worker LINKS fedflock_worker ${CMAKE_DL_LIBS}
  PRECOMPILE <ATen/core/Tensor.h>)
set_source_files_properties(worker/emulated_gpu.cc PROPERTIES
  COMPILE_DEFINITIONS FEDFLOCK_COMPILER="${CMAKE_CXX_COMPILER}")
fedflock_test(collective_test FOLDERS collective LINKS fedflock_collective)

# For `make emulated-gpu`: the programs, with a worker whose GPU is emulated.
if(FEDFLOCK_CUDA_PREFIX)
  add_executable(emulated_worker EXCLUDE_FROM_ALL
    ../worker/main.cc worker/emulated_gpu.cc worker/emulated/cuda.cc)
  target_link_libraries(emulated_worker PRIVATE
    fedflock_worker CLI11::CLI11 GTest::gtest ${CMAKE_DL_LIBS})
  target_compile_options(emulated_worker PRIVATE -O0)
  target_compile_definitions(emulated_worker PRIVATE FEDFLOCK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_options(emulated_worker PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(emulated_worker PROPERTIES
    OUTPUT_NAME fedflock-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
endif()

# Declared in every configuration, so that the linter knows how.
add_library(absl_locks OBJECT EXCLUDE_FROM_ALL sanitize/absl_locks.cc)
target_link_libraries(absl_locks PRIVATE absl::synchronization)
if(FEDFLOCK_SANITIZE STREQUAL "thread")
  foreach(test coordinator_test collective_test)
    target_link_libraries(${test} PRIVATE absl_locks ${CMAKE_DL_LIBS})
    set_target_properties(${test} PROPERTIES ENABLE_EXPORTS ON)
  endforeach()
endif()
