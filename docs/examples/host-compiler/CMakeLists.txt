cmake_minimum_required(VERSION 3.25)
project(HostCompiler LANGUAGES C CXX)

find_package(SparseOpt 0.1 REQUIRED)

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

include_directories(SYSTEM
  ${MLIR_INCLUDE_DIRS} ${SparseOpt_INCLUDE_DIR} ${PROJECT_BINARY_DIR})
add_mlir_dialect(Host host)

add_executable(host-opt host-opt.cpp)
add_dependencies(host-opt MLIRHostIncGen)
target_link_libraries(host-opt PRIVATE SparseOpt::Passes)
