find_package(Threads REQUIRED)

add_sparse_opt_tool(machine-limits EXCLUDE_FROM_ALL machine-limits.cpp
  LINK_LIBS Threads::Threads)
target_compile_options(machine-limits PRIVATE
  -O3 -march=native -ffp-contract=fast)

if(TARGET SparseOptRuntimeC)
  add_sparse_opt_tool(call-time EXCLUDE_FROM_ALL call-time.cpp
    LINK_LIBS SparseOptRuntimeC)
endif()

add_sparse_opt_tool(pass-times EXCLUDE_FROM_ALL pass-times.cpp
  LINK_LIBS SparseOptPasses)
