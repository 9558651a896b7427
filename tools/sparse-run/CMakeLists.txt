add_sparse_opt_tool(sparse-run sparse-run.cpp LINK_LIBS SparseOptRuntime)
add_dependencies(sparse-run SparseOptEmulator)
