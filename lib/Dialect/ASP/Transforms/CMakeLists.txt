add_sparse_opt_mlir_library(SparseOptTransforms
  Access.cpp
  CheckPatterns.cpp
  DetectPatterns.cpp
  Dims.cpp
  Exclude.cpp
  PermuteChannels.cpp
  Prune.cpp
  PruningRegistry.cpp
  Quantization/Codes.cpp
  QuantizedWeights.cpp
  Scalar.cpp
  Weights.cpp

  LINK_LIBS
  SparseOptCompression
  SparseOptDialect
)
