# Writes to OUTPUT the source of `KernelFiles()`, which holds the text of all that kernels include.
# It runs from the root of the checkout.

file(GLOB paths RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} worker/kernels/* worker/flat/formulas.h)
foreach(path ${paths})
  file(READ ${path} text)
  string(APPEND entries "{\"${path}\", R\"text(${text})text\"},\n")
endforeach()
foreach(standard cmath cstdint type_traits)
  string(APPEND entries "{\"${standard}\", R\"(#include \"worker/kernels/standard.cuh\")\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"worker/cuda/runtime_compiler.h\"
absl::Span<const fedflock::KernelFile> fedflock::KernelFiles() {
static constexpr KernelFile kFiles[] = {\n${entries}};
return kFiles;
}
")
