add_sparse_opt_mlir_library(SparseOptTransforms
  Access.cpp
  DetectPatterns.cpp
  Prune.cpp
  Scalar.cpp
  Weights.cpp

  LINK_LIBS
  SparseOptCompression
  SparseOptDialect
)
