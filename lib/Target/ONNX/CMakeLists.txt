find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)
export_sparse_opt_dependency(Protobuf)
export_sparse_opt_dependency(ONNX CONFIG)

# Only the protobuf classes are used. ONNX's checker and shape inference would
# tie the opsets that can be imported to the age of the installed library.
add_sparse_opt_mlir_library(SparseOptONNX
  AttentionOps.cpp
  ConstantOps.cpp
  ControlFlowOps.cpp
  ElementwiseOps.cpp
  Export.cpp
  Functions.cpp
  ExportQuantizers.cpp
  GraphBuilder.cpp
  GraphEditor.cpp
  Import.cpp
  IndexingOps.cpp
  Limits.cpp
  MatMulOps.cpp
  ModelFile.cpp
  Node.cpp
  NormalizationOps.cpp
  Padding.cpp
  QuantizationOps.cpp
  ReductionOps.cpp
  ScalarBuilder.cpp
  ShapeOps.cpp
  Size.cpp
  WeightNames.cpp
  WindowOps.cpp

  LINK_LIBS
  SparseOptDialect
)
target_link_libraries(SparseOptONNX PRIVATE onnx_proto)
