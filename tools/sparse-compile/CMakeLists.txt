add_sparse_opt_tool(sparse-compile sparse-compile.cpp
  LINK_LIBS SparseOptDriver SparseOptTool)
