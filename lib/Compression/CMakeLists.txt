add_sparse_opt_library(SparseOptCompression
  Fragments.cpp
  Masks.cpp
  Observers.cpp
  PairPacking.cpp
  Permutation.cpp
  QuadMasks.cpp
  Quantizers.cpp
  SpQR.cpp
  SpQRFragments.cpp
  SpQRQuantizer.cpp
  SpQRStrips.cpp
  StripPacking.cpp
  UnstructuredMasks.cpp
  WeightView.cpp
)

add_subdirectory(Solvers)
