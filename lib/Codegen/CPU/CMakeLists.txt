add_sparse_opt_mlir_library(SparseOptCodegenCPU
  Attention.cpp
  GenerateKernels.cpp
  Generic.cpp
  Matmul.cpp
  Norm.cpp
  Panel.cpp
  Pipeline.cpp
  Pixels.cpp
  ScatterAdd.cpp
  Schedule.cpp

  LINK_LIBS
  SparseOptCodegenCommon
  SparseOptCompression
  SparseOptFusion
)
