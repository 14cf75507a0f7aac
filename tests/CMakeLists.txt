add_subdirectory(coordinator/import)

fedflock_test(common_test FOLDERS common LINKS fedflock_model fedflock_rpc)
fedflock_test(coordinator_test FOLDERS coordinator LINKS fedflock_coordinator)
fedflock_test(worker_test FOLDERS worker LINKS fedflock_worker)
