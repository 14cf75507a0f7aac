# conda-forge's Abseil lacks this target, which `fedflock_test` links. These tests do not use it.
if(NOT TARGET absl::status_matchers)
  add_library(absl::status_matchers INTERFACE IMPORTED)
endif()
fedflock_test(import_test FOLDERS . LINKS fedflock_import LibArchive::LibArchive)
