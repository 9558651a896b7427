# A plugin must use the very copy of MLIR that its host does.
if(NOT TARGET MLIR OR NOT TARGET LLVM)
  message(STATUS "Not building the plugin: MLIR has no shared library")
  return()
endif()

add_library(SparseOptPlugin MODULE Plugin.cpp)
set_target_properties(SparseOptPlugin PROPERTIES PREFIX "")
target_compile_options(SparseOptPlugin PRIVATE ${SPARSE_OPT_MLIR_OPTIONS})
target_link_libraries(SparseOptPlugin PRIVATE SparseOptPasses)
install_sparse_opt_library(SparseOptPlugin)
