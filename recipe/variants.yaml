c_compiler_version: ["16"]
cxx_compiler_version: ["16"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.34"]
