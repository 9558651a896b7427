add_sparse_opt_tool(scan-worker scan-worker.cpp
  LINK_LIBS SparseOptDriver SparseOptPasses)
