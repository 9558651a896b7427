add_sparse_opt_tool(sparse-opt sparse-opt.cpp
  LINK_LIBS SparseOptPasses SparseOptTool)
