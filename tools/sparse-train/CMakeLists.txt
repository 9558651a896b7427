add_sparse_opt_tool(sparse-train sparse-train.cpp
  LINK_LIBS SparseOptTrainingDriver SparseOptTool)
add_dependencies(sparse-train SparseOptEmulator)
