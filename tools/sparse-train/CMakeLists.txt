add_sparse_opt_tool(sparse-train sparse-train.cpp
  LINK_LIBS SparseOptTrainingDriver)

# This is where `--emulate` finds the emulator.
set_target_properties(sparse-train PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
add_dependencies(sparse-train SparseOptEmulator)
