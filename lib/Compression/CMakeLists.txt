add_sparse_opt_library(SparseOptCompression
  Masks.cpp
  PairPacking.cpp
  WeightView.cpp
)
