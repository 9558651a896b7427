add_sparse_opt_unittest(TransformsTests
  CAPITest.cpp
  ExtensionsTest.cpp

  LINK_LIBS
  SparseOptCAPI
)
add_dependencies(TransformsTests SparseOptIncGen)
