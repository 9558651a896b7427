add_sparse_opt_mlir_library(SparseOptDialect
  ASPAttrs.cpp
  ASPDialect.cpp
  Blobs.cpp
  Bytecode.cpp
  ComputeOps.cpp
  Encodings.cpp
  PackOp.cpp
  ParamOps.cpp
  QuantizationOps.cpp
  SpQR.cpp
  TrainingInterfaces.cpp
  TrainingOps.cpp
  Windows.cpp

  LINK_LIBS
  SparseOptCompression
)
