find_package(GTest REQUIRED)

# A GoogleTest program, which `./dev test` finds by its name.
#
#   add_sparse_opt_unittest(<name>Tests <sources>... [LINK_LIBS <libs>...])
function(add_sparse_opt_unittest name)
  add_sparse_opt_tool(${name} ${ARGN} GTest::gtest_main)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_subdirectory(Runtime)
add_subdirectory(Emulator)
add_subdirectory(Compression)
add_subdirectory(Transforms)
