add_subdirectory(sparse-opt)
