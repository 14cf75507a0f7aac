add_subdirectory(import)

fedflock_library(fedflock_coordinator FOLDERS . runs LINKS fedflock_model fedflock_rpc)
target_link_libraries(fedflock_coordinator PRIVATE SQLite3::SQLite3 gRPC::grpc++_reflection absl::crc32c)
fedflock_library(fedflock_cli FOLDERS cli LINKS fedflock_coordinator fedflock_import)

add_executable(fedflock cli/main.cc)
target_link_libraries(fedflock PRIVATE fedflock_cli CLI11::CLI11)
# CLI11 is all templates: optimising it would double the time to compile.
target_compile_options(fedflock PRIVATE -O0)
