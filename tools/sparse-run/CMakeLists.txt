add_sparse_opt_tool(sparse-run sparse-run.cpp LINK_LIBS SparseOptRuntime)

# This is where `--emulate` finds the emulator.
set_target_properties(sparse-run PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
add_dependencies(sparse-run SparseOptEmulator)
