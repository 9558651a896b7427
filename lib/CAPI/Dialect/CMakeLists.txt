# MLIR's own C API comes along. Its targets would bring static copies of what
# the shared library holds, and a program must not have both.
set(upstream MLIRCAPIRegisterEverything MLIRCAPIIR)
if(TARGET MLIR AND TARGET LLVM)
  list(TRANSFORM upstream REPLACE ".+" "$<TARGET_FILE:\\0>")
endif()

add_sparse_opt_mlir_library(SparseOptCAPI Dialect.cpp
  LINK_LIBS ${upstream} SparseOptPasses)
