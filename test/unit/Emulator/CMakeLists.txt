add_sparse_opt_unittest(EmulatorTests
  ArithmeticTest.cpp
  ExecutionTest.cpp
  Fixture.cpp
  HopperTest.cpp
  MatrixTest.cpp
  OrderingTest.cpp
  StrictnessTest.cpp

  LINK_LIBS
  SparseOptEmulator
  )
target_include_directories(EmulatorTests PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/Emulator)
