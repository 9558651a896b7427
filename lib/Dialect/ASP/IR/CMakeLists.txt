add_sparse_opt_mlir_library(SparseOptDialect
  ASPAttrs.cpp
  ASPDialect.cpp
  Blobs.cpp
  ComputeOps.cpp
  Encodings.cpp
  ParamOps.cpp
)
