# Builds everything under ASan and UBSan, against an LLVM that has neither.

add_compile_options(-fsanitize=address,undefined -fno-sanitize=function,vptr
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)

# The runtime is shared, so that Python or mlir-opt can preload it and then load
# our modules, while the tools that they start inherit the preload.
execute_process(
  COMMAND ${CMAKE_CXX_COMPILER}
          -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
  OUTPUT_VARIABLE SPARSE_OPT_ASAN_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET SPARSE_OPT_ASAN_RUNTIME PARENT_PATH runtime_dir)
add_link_options(-fsanitize=address,undefined -shared-libsan LINKER:-rpath,${runtime_dir})

set(SPARSE_OPT_MLIR_SANITIZE_OPTIONS
  # Our inlined copies of LLVM's bump allocator would poison slabs that the
  # library's copies then hand out. Unlike allow_user_poisoning=0, this also
  # holds in a program that is not ours.
  -D__asan_poison_memory_region=__asan_unpoison_memory_region
  # These shorten the build, and ASan still reports the bad accesses.
  -fsanitize-address-outline-instrumentation
  -fno-sanitize=null,object-size,pointer-overflow)
