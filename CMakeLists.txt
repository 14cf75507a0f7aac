cmake_minimum_required(VERSION 4.4)
project(fedflock VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "fedflock needs GCC 16, found ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Only the kernels gain from more; they ask for it themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_link_options(LINKER:--as-needed)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

include(cmake/sanitize.cmake)
include(cmake/dependencies.cmake)
include(cmake/torch.cmake)
include(cmake/targets.cmake)

enable_testing()
add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(coordinator)
add_subdirectory(worker)
add_subdirectory(tests)

# What `fedflock demo` reads.
configure_file(examples/demo.yaml share/fedflock/demo.yaml COPYONLY)
configure_file(${FEDFLOCK_DEMO_IMAGES} share/fedflock/mnist_5k.csv.gz COPYONLY)

include(cmake/install.cmake)
