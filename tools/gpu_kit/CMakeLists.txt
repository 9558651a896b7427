find_package(nlohmann_json 3.10 REQUIRED)

add_sparse_opt_tool(kit-compile kit-compile.cpp LINK_LIBS SparseOptDriver)

add_sparse_opt_tool(kit-measure kit-measure.cpp
  LINK_LIBS SparseOptTuning nlohmann_json::nlohmann_json)
# The kit has the same bin and lib folders, and its host may lack our libstdc++.
set_target_properties(kit-measure PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
# A static `new` would not match the `delete` that ASan brings.
if(NOT SPARSE_OPT_SANITIZE)
  target_link_options(kit-measure PRIVATE -static-libstdc++ -static-libgcc)
endif()
add_dependencies(kit-measure SparseOptEmulator)
