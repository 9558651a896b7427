add_sparse_opt_library(SparseOptCompression
  Fragments.cpp
  Masks.cpp
  PairPacking.cpp
  UnstructuredMasks.cpp
  WeightView.cpp
)
