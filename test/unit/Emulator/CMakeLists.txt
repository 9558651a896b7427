add_sparse_opt_unittest(EmulatorTests
  ArithmeticTest.cpp
  ExecutionTest.cpp
  Fixture.cpp
  MatrixTest.cpp
  StrictnessTest.cpp

  LINK_LIBS
  SparseOptEmulator
  )
target_include_directories(EmulatorTests PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/Emulator)
