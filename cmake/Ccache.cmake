# Compiles through ccache, so that every checkout shares the same objects.

find_program(CCACHE ccache REQUIRED)
set(CMAKE_CXX_COMPILER_LAUNCHER env
  CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
  CCACHE_PCH_EXTSUM=1
  CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  ${CCACHE})

# A precompiled header holds absolute paths, so each checkout builds its own,
# and ccache hashes a constant in its place.
set_target_properties(SparseOptPrecompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
set(pch_dir ${PROJECT_BINARY_DIR}/CMakeFiles/SparseOptPrecompiled.dir)
file(CONFIGURE OUTPUT ${pch_dir}/cmake_pch.hxx.pch.sum CONTENT "sparse-opt\n")

# That is safe because its source is included too, so ccache sees every header
# in it. CMake would include a wrapper, by a path that ccache leaves absolute.
set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>
  -include ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)
