find_package(Threads REQUIRED)

add_sparse_opt_tool(machine-limits EXCLUDE_FROM_ALL machine-limits.cpp
  LINK_LIBS Threads::Threads)
target_compile_options(machine-limits PRIVATE
  -O3 -march=native -ffp-contract=fast)
