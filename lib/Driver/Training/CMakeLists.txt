add_sparse_opt_mlir_library(SparseOptTrainingDriver
  Checkpoint.cpp
  Dataset.cpp
  Learner.cpp
  MaskSchedule.cpp
  Program.cpp
  ProgressBar.cpp
  Recovery.cpp
  Train.cpp
  TrainFlags.cpp

  LINK_LIBS
  SparseOptDriver
  SparseOptRanks
)

add_sparse_opt_library(SparseOptRanks Ranks.cpp)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_CXX_FOUND)
  export_sparse_opt_dependency(MPI COMPONENTS CXX)
  target_compile_definitions(SparseOptRanks PRIVATE SPARSE_OPT_HAS_MPI)
  target_link_libraries(SparseOptRanks PRIVATE MPI::MPI_CXX)
endif()
