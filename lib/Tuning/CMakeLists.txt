find_package(nlohmann_json 3.10 REQUIRED)

add_sparse_opt_library(SparseOptTuning
  TrialRunner.cpp
  TrialSet.cpp

  LINK_LIBS SparseOptCompression SparseOptRuntime)
target_link_libraries(SparseOptTuning PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
