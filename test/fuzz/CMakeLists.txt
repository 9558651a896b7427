# Coverage guides the fuzzers through the code that reads files, and nothing
# else pays for it.
function(guide_fuzzers_through folder)
  if(SPARSE_OPT_SANITIZE)
    set(folder ${PROJECT_SOURCE_DIR}/lib/${folder})
    list(TRANSFORM ARGN PREPEND ${folder}/)
    file(GLOB sources ${ARGN})
    # Unlike -fsanitize=fuzzer-no-link, this suits the precompiled header.
    set_property(SOURCE ${sources} DIRECTORY ${folder} APPEND PROPERTY
      COMPILE_OPTIONS -fsanitize-coverage=inline-8bit-counters,pc-table)
  endif()
endfunction()

guide_fuzzers_through(Compression SpQR.cpp)
guide_fuzzers_through(Dialect/ASP/IR SpQR.cpp)
guide_fuzzers_through(Driver ReplaceWeights.cpp SpQRCheckpoint.cpp WeightFiles.cpp)
guide_fuzzers_through(Runtime
  Inputs.cpp Manifest.cpp Model.cpp Safetensors.cpp Tensor.cpp)
guide_fuzzers_through(Target/ONNX *.cpp)

find_package(nlohmann_json REQUIRED)

# The mutators are not under test, so they run at full speed.
add_sparse_opt_library(FuzzSupport OBJECT Support.cpp
  LINK_LIBS nlohmann_json::nlohmann_json)
target_compile_options(FuzzSupport PRIVATE -fno-sanitize=all)
target_link_options(FuzzSupport INTERFACE
  -fsanitize=fuzzer -static-libsan LINKER:--wrap=mmap)

function(add_fuzzer name)
  add_sparse_opt_tool(${name}-fuzzer ${ARGN} FuzzSupport)
  set_target_properties(${name}-fuzzer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_fuzzer(safetensors SafetensorsFuzzer.cpp LINK_LIBS SparseOptRuntime)

add_fuzzer(model ModelFuzzer.cpp LINK_LIBS SparseOptRuntime)
target_include_directories(model-fuzzer SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

add_fuzzer(spqr SpQRFuzzer.cpp LINK_LIBS SparseOptDriver)
target_include_directories(spqr-fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib/Driver)

find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)
add_fuzzer(onnx ONNXFuzzer.cpp ONNXMutator.cpp LINK_LIBS SparseOptONNX onnx_proto)
set_source_files_properties(ONNXMutator.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=all)
