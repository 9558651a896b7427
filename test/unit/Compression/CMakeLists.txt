add_sparse_opt_unittest(CompressionTests
  MasksTest.cpp
  WeightViewTest.cpp

  LINK_LIBS
  SparseOptCompression
)
