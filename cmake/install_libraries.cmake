cmake_policy(VERSION 4.4)

# Runs during `cmake --install`. Copies into the prefix's FOLDER the libraries that the built
# PROGRAM links and those in OPENED, and makes the installed program look for them there alone.
function(fedflock_install_libraries)
  cmake_parse_arguments(ARG "" "PROGRAM;FOLDER;RPATH" "OPENED" ${ARGN})
  # glibc goes with the system's loader.
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${ARG_PROGRAM} RESOLVED_DEPENDENCIES_VAR linked
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|util|resolv)\\.so")
  # conda-forge's libraries look for each other in their own folder, so they need no change.
  file(INSTALL ${linked} ${ARG_OPENED} DESTINATION ${CMAKE_INSTALL_PREFIX}/${ARG_FOLDER}
    TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)

  cmake_path(GET ARG_PROGRAM FILENAME name)
  file(RPATH_SET FILE $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/${name} NEW_RPATH ${ARG_RPATH})
endfunction()
