add_sparse_opt_mlir_library(SparseOptCodegenCommon
  Approximations.cpp
  Assignments.cpp
  CodeBuilder.cpp
  ExpandFloat8.cpp
  Kernel.cpp
  LowerEntryPoints.cpp
  LowerToLLVM.cpp
  MemoryPlan.cpp
  OutlineKernels.cpp
  Payload.cpp
  Program.cpp
  ScatterAdd.cpp
  SharedLibrary.cpp
  Weights.cpp

  LINK_LIBS
  SparseOptCompression
  SparseOptDialect
  SparseOptTransforms
)
set_source_files_properties(SharedLibrary.cpp PROPERTIES
  COMPILE_DEFINITIONS SPARSE_OPT_LLVM_TOOLS_DIR="${LLVM_TOOLS_BINARY_DIR}")
