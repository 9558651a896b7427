add_sparse_opt_mlir_library(SparseOptQuantization
  FakeQuant.cpp
  Freeze.cpp
  Layers.cpp
  Quantize.cpp
  Rules.cpp
  SpQR.cpp
  Statistics.cpp

  LINK_LIBS
  SparseOptCompression
  SparseOptDialect
  SparseOptTransforms
)
