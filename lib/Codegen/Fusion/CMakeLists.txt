add_sparse_opt_mlir_library(SparseOptFusion
  FoldChannelScales.cpp
  FoldIntoLayers.cpp
  Fuse.cpp
  FuseEpilogues.cpp
  LegalizeConvolutions.cpp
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
