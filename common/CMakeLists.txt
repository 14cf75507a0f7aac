fedflock_library(fedflock_base
  FOLDERS . data gossip
  LINKS fedflock_messages absl::statusor absl::strings absl::str_format absl::synchronization
        absl::time absl::random_random absl::flat_hash_map absl::flat_hash_set absl::absl_check absl::leak_check
        OpenSSL::Crypto nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(build_info.cc PROPERTIES COMPILE_DEFINITIONS
  "FEDFLOCK_VERSION=\"${PROJECT_VERSION}\";FEDFLOCK_CUDA=$<BOOL:${FEDFLOCK_CUDA_PREFIX}>")

fedflock_library(fedflock_model
  FOLDERS experiment model
  LINKS fedflock_base yaml-cpp::yaml-cpp hwy::hwy hwy::hwy_contrib)
fedflock_compile_with(-O3 model/auc.cc)

fedflock_library(fedflock_rpc
  FOLDERS rpc
  LINKS fedflock_base fedflock_services prometheus-cpp::core absl::log_globals absl::log_initialize)
target_link_libraries(fedflock_rpc PRIVATE httplib::httplib)
# The library is one large header, and serves a few requests a minute.
fedflock_compile_with(-O0 rpc/metrics_server.cc)
