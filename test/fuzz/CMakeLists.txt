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
