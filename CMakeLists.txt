cmake_minimum_required(VERSION 3.25)

file(STRINGS include/sparse-opt/Version.h version REGEX "SPARSE_OPT_VERSION \"[0-9]")
string(REGEX MATCH "[0-9.]+" version "${version}")
# pip has no presets, so it gets the compiler of the default one here.
if(SKBUILD AND NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(clang clang++-22 NO_CACHE)
  if(clang)
    set(CMAKE_CXX_COMPILER ${clang})
  endif()
endif()
project(SparseOpt VERSION ${version} LANGUAGES C CXX
  DESCRIPTION "Makes trained networks sparse, quantised and faster")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(CMakeDependentOption)
option(SPARSE_OPT_BUILD_DRIVER "Build the ONNX importer, the driver and the tools"
  ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(SPARSE_OPT_BUILD_PYTHON
  "Build the Python package, if nanobind is found"
  ${PROJECT_IS_TOP_LEVEL} SPARSE_OPT_BUILD_DRIVER OFF)
cmake_dependent_option(SPARSE_OPT_BUILD_TESTS "Build the tests"
  ${PROJECT_IS_TOP_LEVEL} SPARSE_OPT_BUILD_DRIVER OFF)
option(SPARSE_OPT_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(SPARSE_OPT_CCACHE "Share objects between checkouts with ccache" OFF)
option(SPARSE_OPT_SANITIZE "Build with Clang's ASan and UBSan" OFF)

find_package(MLIR CONFIG HINTS /usr/lib/llvm-22)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "sparse-opt needs MLIR 22. Set MLIR_DIR or, on Debian, "
                      "run tools/dev/install-system-packages.sh.")
elseif(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "sparse-opt needs MLIR 22, but ${MLIR_DIR} holds "
                      "${LLVM_PACKAGE_VERSION}. Set MLIR_DIR.")
endif()

list(APPEND CMAKE_MODULE_PATH
     ${PROJECT_SOURCE_DIR}/cmake ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
if(SPARSE_OPT_SANITIZE)
  include(Sanitize)
endif()
include(AddSparseOpt)
if(SPARSE_OPT_CCACHE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  include(Ccache)
endif()

# As the installed package sets it, for a host's TableGen files.
set(SparseOpt_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/include CACHE INTERNAL "")

add_subdirectory(include/sparse-opt)
add_subdirectory(lib)
if(SPARSE_OPT_BUILD_DRIVER)
  add_subdirectory(tools)
endif()
if(SPARSE_OPT_BUILD_TESTS)
  add_subdirectory(test)
endif()
if(SPARSE_OPT_INSTALL)
  include(InstallPackage)
endif()
