add_sparse_opt_library(SparseOptEmulator SHARED
  AsyncCopyOps.cpp
  DriverAPI.cpp
  FloatOps.cpp
  GlobalMemory.cpp
  IntegerOps.cpp
  LaunchAPI.cpp
  Lexer.cpp
  MBarrierOps.cpp
  Machine.cpp
  MatrixOps.cpp
  MemoryAccess.cpp
  MemoryOps.cpp
  Ordering.cpp
  Parser.cpp
  SharedMemory.cpp
  Statement.cpp
  SyncOps.cpp
  TensorMap.cpp
  TileProduct.cpp
  Types.cpp
  Warp.cpp
  WarpgroupOps.cpp
  )
set_target_properties(SparseOptEmulator PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Calls between the API functions must stay here even if libcuda is loaded too.
target_link_options(SparseOptEmulator PRIVATE LINKER:-Bsymbolic)
# Results must not depend on whether the host has fused multiply-add.
target_compile_options(SparseOptEmulator PRIVATE -ffp-contract=off)
