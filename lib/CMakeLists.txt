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
add_subdirectory(Driver)
add_subdirectory(Driver/Training)
add_subdirectory(Emulator)
add_subdirectory(Runtime)
add_subdirectory(Target/ONNX)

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
