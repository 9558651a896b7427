# A library of its own, so that the runtime never links BLAS.
find_package(BLAS REQUIRED)
find_library(LAPACKE_LIBRARY lapacke REQUIRED)

add_sparse_opt_library(SparseOptSolvers
  ErrorFeedback.cpp
  Matrix.cpp
  SpQRFeedback.cpp

  LINK_LIBS
  SparseOptCompression
  ${LAPACKE_LIBRARY}
  ${BLAS_LIBRARIES}
)
