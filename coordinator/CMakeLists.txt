add_subdirectory(import)
add_subdirectory(exported)

fedflock_library(fedflock_coordinator FOLDERS . federated report runs LINKS fedflock_model fedflock_rpc
  PRECOMPILE <proto/services.pb.h>)
target_link_libraries(fedflock_coordinator PRIVATE SQLite3::SQLite3 gRPC::grpc++_reflection absl::crc32c
  pantor::inja)

# report/assets.cc has the assembler embed these.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/report/page)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*)
add_custom_command(OUTPUT plotly.js.gz DEPENDS ${FEDFLOCK_PLOTLY_JS}
  COMMAND gzip -9 --no-name < ${FEDFLOCK_PLOTLY_JS} > plotly.js.gz)
set_source_files_properties(report/assets.cc PROPERTIES
  OBJECT_DEPENDS "${page_files};${CMAKE_CURRENT_BINARY_DIR}/plotly.js.gz"
  COMPILE_OPTIONS "-Wa,-I${page};-Wa,-I${CMAKE_CURRENT_BINARY_DIR}")

fedflock_library(fedflock_cli FOLDERS cli LINKS fedflock_coordinator fedflock_exported
  PRECOMPILE <proto/services.grpc.pb.h>)

add_executable(fedflock cli/main.cc)
target_link_libraries(fedflock PRIVATE fedflock_cli CLI11::CLI11)
# CLI11 is all templates: optimising it would double the time to compile.
target_compile_options(fedflock PRIVATE -O0)
