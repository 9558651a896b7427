add_sparse_opt_tool(sparse-translate sparse-translate.cpp
  LINK_LIBS
  SparseOptONNX
  SparseOptTool
)

set(page ${PROJECT_BINARY_DIR}/docs/onnx-ops.md)
add_custom_command(OUTPUT ${page}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/docs
  COMMAND sparse-translate --document-onnx-ops -o ${page}
  DEPENDS sparse-translate)
add_custom_target(onnx-opsDocGen DEPENDS ${page})
add_dependencies(sparse-opt-doc onnx-opsDocGen)
