add_sparse_opt_mlir_library(SparseOptFusion
  FoldIntoLayers.cpp
  Fuse.cpp
  FuseEpilogues.cpp
  LegalizeForKernels.cpp
  LegalizeProducts.cpp
  Pipeline.cpp
  SetPrecision.cpp
  TensorToGeneric.cpp
  Utils.cpp

  LINK_LIBS
  SparseOptConversion
  SparseOptDialect
)
