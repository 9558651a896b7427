add_sparse_opt_mlir_library(SparseOptConversion
  ConvertASPToLinalg.cpp
  Element.cpp
  LowerQuantizationOps.cpp
  LowerToLinalg.cpp
  LowerTrainingOps.cpp
  Patterns.cpp
  RaiseAttention.cpp
  RaiseLayers.cpp
  RaiseMatmuls.cpp
  RaiseNorm.cpp

  LINK_LIBS
  SparseOptDialect
  SparseOptQuantization
  SparseOptTransforms
)
