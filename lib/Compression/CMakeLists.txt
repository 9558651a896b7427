add_sparse_opt_library(SparseOptCompression
  Masks.cpp
  WeightView.cpp
)
