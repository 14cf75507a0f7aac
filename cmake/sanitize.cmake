# -DFEDFLOCK_SANITIZE=address or thread, as `make sanitize` sets it.
if(FEDFLOCK_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG")
  add_compile_options(-fsanitize=${FEDFLOCK_SANITIZE})
  add_link_options(-fsanitize=${FEDFLOCK_SANITIZE})
  # The libraries come ready built, and their headers would change layouts under a sanitizer.
  add_compile_options(-U__SANITIZE_ADDRESS__ -U__SANITIZE_THREAD__ -U__has_feature -w)
endif()
