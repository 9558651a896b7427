add_subdirectory(common)

set(SPARSE_OPT_PART Driver)
add_subdirectory(sparse-compile)
add_subdirectory(sparse-lsp-server)
add_subdirectory(sparse-opt)
add_subdirectory(sparse-run)
add_subdirectory(sparse-train)
add_subdirectory(sparse-translate)

unset(SPARSE_OPT_PART)
add_subdirectory(benchmark)
add_subdirectory(gpu_kit)
add_subdirectory(pass_scanner)
