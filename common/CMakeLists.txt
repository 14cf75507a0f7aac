fedflock_library(fedflock_base
  FOLDERS . data
  LINKS fedflock_messages absl::statusor absl::strings absl::str_format absl::synchronization
        absl::time absl::random_random absl::flat_hash_map absl::flat_hash_set absl::absl_check
        OpenSSL::Crypto nlohmann_json::nlohmann_json Threads::Threads)
