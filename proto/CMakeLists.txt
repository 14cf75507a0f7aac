set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(fedflock_messages STATIC
  schema.proto gossip.proto methods.proto experiment.proto graph.proto store.proto messages.proto
  checkpoint.proto runs.proto tensorboard.proto)
target_link_libraries(fedflock_messages PUBLIC protobuf::libprotobuf)
protobuf_generate(TARGET fedflock_messages
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})

add_library(fedflock_services STATIC services.proto)
target_link_libraries(fedflock_services PUBLIC fedflock_messages gRPC::grpc++)
protobuf_generate(TARGET fedflock_services
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
protobuf_generate(TARGET fedflock_services LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})

target_compile_options(fedflock_messages PRIVATE -O1 -w)
target_compile_options(fedflock_services PRIVATE -O1 -w)
