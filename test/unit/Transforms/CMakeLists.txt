add_sparse_opt_unittest(TransformsTests
  ExtensionsTest.cpp

  LINK_LIBS
  SparseOptTraining
)
add_dependencies(TransformsTests SparseOptIncGen)
