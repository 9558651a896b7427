add_sparse_opt_library(SparseOptCompression
  Fragments.cpp
  Masks.cpp
  PairPacking.cpp
  StripPacking.cpp
  UnstructuredMasks.cpp
  WeightView.cpp
)
