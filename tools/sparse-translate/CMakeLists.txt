add_sparse_opt_tool(sparse-translate sparse-translate.cpp
  LINK_LIBS
  SparseOptONNX
)
