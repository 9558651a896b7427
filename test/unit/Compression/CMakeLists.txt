add_sparse_opt_unittest(CompressionTests
  MasksTest.cpp
  UnstructuredMasksTest.cpp
  ObserversTest.cpp
  WeightViewTest.cpp

  LINK_LIBS
  SparseOptCompression
)

add_sparse_opt_unittest(SolverTests
  ErrorFeedbackTest.cpp

  LINK_LIBS
  SparseOptSolvers
)
