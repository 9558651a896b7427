add_sparse_opt_mlir_library(SparseOptTransforms
  DetectPatterns.cpp
  Prune.cpp
  Weights.cpp

  LINK_LIBS
  SparseOptCompression
  SparseOptDialect
)
