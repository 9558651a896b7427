add_subdirectory(sparse-opt)
add_subdirectory(sparse-run)
add_subdirectory(sparse-translate)
add_subdirectory(benchmark)
