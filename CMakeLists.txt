cmake_minimum_required(VERSION 3.25)
project(SparseOpt VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

option(SPARSE_OPT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPARSE_OPT_CCACHE "Share objects between checkouts with ccache" OFF)

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "sparse-opt needs MLIR 22, but ${MLIR_DIR} holds "
                      "${LLVM_PACKAGE_VERSION}. Set MLIR_DIR.")
endif()

list(APPEND CMAKE_MODULE_PATH
     ${PROJECT_SOURCE_DIR}/cmake ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(AddSparseOpt)
if(SPARSE_OPT_CCACHE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  include(Ccache)
endif()

add_subdirectory(include/sparse-opt)
add_subdirectory(lib)
add_subdirectory(tools)
if(SPARSE_OPT_BUILD_TESTS)
  add_subdirectory(test)
endif()
