fedflock_test(import_test FOLDERS . LINKS fedflock_import LibArchive::LibArchive)
