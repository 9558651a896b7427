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
  PrunersTest.cpp
  SpQRTest.cpp

  LINK_LIBS
  SparseOptRuntime
  SparseOptSolvers
)
set_source_files_properties(SpQRTest.cpp PROPERTIES COMPILE_DEFINITIONS
  SPARSE_OPT_GOLDEN_DIR="${PROJECT_SOURCE_DIR}/../shared/golden")
