set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(fedflock_messages STATIC schema.proto experiment.proto graph.proto store.proto)
target_link_libraries(fedflock_messages PUBLIC protobuf::libprotobuf)
target_compile_options(fedflock_messages PRIVATE -O1 -w)
protobuf_generate(TARGET fedflock_messages
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
