add_sparse_opt_library(SparseOptEmulator SHARED
  DriverAPI.cpp
  FloatOps.cpp
  GlobalMemory.cpp
  IntegerOps.cpp
  Lexer.cpp
  Machine.cpp
  MatrixOps.cpp
  MemoryOps.cpp
  Parser.cpp
  SharedMemory.cpp
  Statement.cpp
  SyncOps.cpp
  Types.cpp
  )
set_target_properties(SparseOptEmulator PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Calls between the API functions must stay here even if libcuda is loaded too.
target_link_options(SparseOptEmulator PRIVATE LINKER:-Bsymbolic)
# Results must not depend on whether the host has fused multiply-add.
target_compile_options(SparseOptEmulator PRIVATE -ffp-contract=off)
