add_subdirectory(coordinator/import)
