# A library of its own, so that the runtime never links BLAS.
set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_package(Threads REQUIRED)
find_library(LAPACKE_LIBRARY lapacke REQUIRED)
export_sparse_opt_dependency(BLAS)
export_sparse_opt_dependency(Threads)

add_sparse_opt_library(SparseOptSolvers
  ErrorFeedback.cpp
  MaskSearch.cpp
  Matrix.cpp
  Pruners.cpp
  SpQRFeedback.cpp

  LINK_LIBS
  SparseOptCompression
  $<BUILD_INTERFACE:${LAPACKE_LIBRARY}>$<INSTALL_INTERFACE:lapacke>
  BLAS::BLAS
  Threads::Threads
)
