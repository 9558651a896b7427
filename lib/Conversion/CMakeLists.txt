add_sparse_opt_mlir_library(SparseOptConversion
  Access.cpp
  ConvertASPToLinalg.cpp
  Element.cpp
  LowerToLinalg.cpp
  RaiseAttention.cpp
  RaiseLayers.cpp
  RaiseMatmuls.cpp
  RaiseNorm.cpp

  LINK_LIBS
  SparseOptDialect
  SparseOptTransforms
)
