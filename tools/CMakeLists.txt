add_subdirectory(sparse-opt)
add_subdirectory(sparse-run)
