find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT DLPACK_INCLUDE_DIR)
  message(STATUS "Not building the runtime's C API: dlpack/dlpack.h is missing")
  return()
endif()

add_sparse_opt_library(SparseOptRuntimeC SHARED Runtime.cpp)
target_include_directories(SparseOptRuntimeC SYSTEM PUBLIC
  $<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>)
target_link_libraries(SparseOptRuntimeC PRIVATE SparseOptRuntime)
target_link_options(SparseOptRuntimeC PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_target_properties(SparseOptRuntimeC PROPERTIES SOVERSION 0)
