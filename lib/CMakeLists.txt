# SPARSE_OPT_PART names the component of the installed package that the next
# folders belong to. A part may link only itself and those before it.

set(SPARSE_OPT_PART Runtime)
add_subdirectory(CAPI/Runtime)
add_subdirectory(Emulator)
add_subdirectory(Runtime)

set(SPARSE_OPT_PART Passes)
export_sparse_opt_dependency(MLIR ${LLVM_VERSION_MAJOR}.${LLVM_VERSION_MINOR}
  CONFIG HINTS ${MLIR_DIR})
install_sparse_opt_library(SparseOptMLIR)
add_subdirectory(CAPI/Dialect)
add_subdirectory(Codegen/CPU)
add_subdirectory(Codegen/Common)
add_subdirectory(Codegen/Fusion)
add_subdirectory(Codegen/GPU)
add_subdirectory(Compression)
add_subdirectory(Conversion)
add_subdirectory(Dialect/ASP/IR)
add_subdirectory(Dialect/ASP/Transforms)
add_subdirectory(Dialect/ASP/Transforms/Training)
add_subdirectory(Dialect/ASP/Transforms/Quantization)
add_subdirectory(Plugin)

add_sparse_opt_mlir_library(SparseOptPasses InitAll.cpp

  LINK_LIBS
  SparseOptCodegenCPU
  SparseOptCodegenCommon
  SparseOptCodegenGPU
  SparseOptConversion
  SparseOptDialect
  SparseOptFusion
  SparseOptQuantization
  SparseOptTraining
  SparseOptTransforms
)

if(SPARSE_OPT_BUILD_DRIVER)
  set(SPARSE_OPT_PART Driver)
  add_subdirectory(Driver)
  add_subdirectory(Driver/Training)
  add_subdirectory(Target/ONNX)
  add_subdirectory(Tuning)
endif()
if(SPARSE_OPT_BUILD_PYTHON)
  add_subdirectory(Bindings/Python)
endif()
