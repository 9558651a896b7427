add_sparse_opt_mlir_library(SparseOptTraining
  AppendBackward.cpp
  AppendOptimizer.cpp
  FoldWindows.cpp
  GenericRule.cpp
  InsertMasks.cpp
  LayerRules.cpp
  Losses.cpp
  Masks.cpp
  ScalarRules.cpp
  TensorRules.cpp
  VerifyMasks.cpp

  LINK_LIBS
  SparseOptDialect
  SparseOptQuantization
  SparseOptTransforms
)
