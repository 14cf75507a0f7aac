# Precompiles what nearly every source includes, and any further arguments. That saves a third of a
# build's time, but takes 300 MB, which a target of a few sources is not worth.
function(fedflock_precompile target)
  get_target_property(sources ${target} SOURCES)
  list(LENGTH sources count)
  if(count LESS_EQUAL 8)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE
    <algorithm> <cmath> <filesystem> <functional> <map> <ranges> <thread>
    <absl/container/flat_hash_map.h> <absl/status/statusor.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h> <absl/synchronization/mutex.h> <proto/messages.pb.h> ${ARGN})
  # For ccache.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

# Gives the sources that follow `options` of their own, which a precompiled header would not match.
function(fedflock_compile_with options)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS "${options}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# A static library of every source in FOLDERS, other than a main.cc.
function(fedflock_library name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;LINKS;PRECOMPILE" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_LINKS})
  fedflock_precompile(${name} ${ARG_PRECOMPILE})
endfunction()

# A GoogleTest program of every source in FOLDERS.
function(fedflock_test name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;LINKS;PRECOMPILE" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name} PRIVATE ${ARG_LINKS} GTest::gmock_main)
  fedflock_precompile(${name} <gmock/gmock.h> ${ARG_PRECOMPILE})
  # Unoptimised tests compile in half the time, and spend theirs in the libraries.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE FEDFLOCK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(unit_tests ${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 120)
endfunction()

include(GoogleTest)
add_custom_target(unit_tests)
