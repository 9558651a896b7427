add_sparse_opt_tool(sparse-lsp-server sparse-lsp-server.cpp
  LINK_LIBS SparseOptPasses)
