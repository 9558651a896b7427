# Helpers that declare the project's libraries, tools and generated files.
#
# Where SPARSE_OPT_PART is set, they also install what they declare, and export
# the library SparseOptX as SparseOpt::X. Compile options stay private.

include(TableGen)
include(AddLLVM)
include(AddMLIR)

set(SPARSE_OPT_WARNINGS -Wall -Wextra -Wno-unused-parameter
    -Wno-missing-field-initializers)
set(SPARSE_OPT_MLIR_OPTIONS ${SPARSE_OPT_WARNINGS} ${SPARSE_OPT_MLIR_SANITIZE_OPTIONS})
if(NOT LLVM_ENABLE_RTTI)
  list(APPEND SPARSE_OPT_MLIR_OPTIONS -fno-rtti)
endif()
set(SPARSE_OPT_INCLUDE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# Every generated header hangs on this target.
add_custom_target(SparseOptIncGen)
add_custom_target(sparse-opt-doc)

add_library(SparseOptMLIR INTERFACE)
target_include_directories(SparseOptMLIR SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>"
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_include_directories(SparseOptMLIR INTERFACE ${SPARSE_OPT_INCLUDE})
target_compile_features(SparseOptMLIR INTERFACE cxx_std_20)
if(TARGET MLIR AND TARGET LLVM)
  target_link_libraries(SparseOptMLIR INTERFACE MLIR LLVM)
else()
  get_property(mlir_libs GLOBAL PROPERTY MLIR_ALL_LIBS)
  list(FILTER mlir_libs EXCLUDE REGEX "CAPI|^mlir_|Shared$|Test")
  llvm_map_components_to_libnames(llvm_libs ${LLVM_TARGETS_TO_BUILD} Passes)
  target_link_libraries(SparseOptMLIR INTERFACE ${mlir_libs} ${llvm_libs})
endif()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(SparseOptPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(SparseOptPrecompiled PRIVATE SparseOptMLIR)
target_compile_options(SparseOptPrecompiled PRIVATE ${SPARSE_OPT_MLIR_OPTIONS})
target_precompile_headers(SparseOptPrecompiled PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)

# Has the installed package call find_package with these arguments.
function(export_sparse_opt_dependency)
  list(JOIN ARGN " " arguments)
  set_property(GLOBAL APPEND_STRING PROPERTY
    SPARSE_OPT_${SPARSE_OPT_PART}_DEPENDENCIES "find_dependency(${arguments})\n")
endfunction()

# Installs a program or a shared library. The build folder is laid out like an
# installation, so one search path for libraries serves both.
function(install_sparse_opt_binary name)
  if(NOT SPARSE_OPT_PART)
    return()
  endif()
  set_target_properties(${name} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/../lib"
    INSTALL_RPATH_USE_LINK_PATH ON)
  if(SPARSE_OPT_INSTALL)
    install(TARGETS ${name} ${ARGN}
      RUNTIME DESTINATION bin COMPONENT Tools
      LIBRARY DESTINATION lib COMPONENT Tools NAMELINK_COMPONENT Development
      ARCHIVE DESTINATION lib COMPONENT Development
      INCLUDES DESTINATION include)
  endif()
endfunction()

# Installs a library that others may link.
function(install_sparse_opt_library name)
  if(NOT SPARSE_OPT_PART)
    return()
  endif()
  string(REGEX REPLACE "^SparseOpt" "" short ${name})
  add_library(SparseOpt::${short} ALIAS ${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${short})
  set_property(GLOBAL APPEND PROPERTY SPARSE_OPT_PARTS ${SPARSE_OPT_PART})
  install_sparse_opt_binary(${name} EXPORT SparseOpt${SPARSE_OPT_PART}Targets)
endfunction()

# A library that builds and runs without LLVM. These hold the numerical inner
# loops, so they are optimised in every build type but Debug.
#
#   add_sparse_opt_library(<name> [SHARED] <sources>... [LINK_LIBS <libs>...])
function(add_sparse_opt_library name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_library(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC ${SPARSE_OPT_INCLUDE})
  # The interface of a shared library is C.
  if(NOT SHARED IN_LIST ARGN)
    target_compile_features(${name} PUBLIC cxx_std_20)
  endif()
  target_compile_options(${name} PRIVATE ${SPARSE_OPT_WARNINGS}
    $<$<NOT:$<CONFIG:Debug>>:-O2>)
  target_link_libraries(${name} PUBLIC ${ARG_LINK_LIBS})
  install_sparse_opt_library(${name})
endfunction()

# A library on MLIR, built with the shared precompiled header.
#
#   add_sparse_opt_mlir_library(<name> <sources>... [LINK_LIBS <libs>...])
function(add_sparse_opt_mlir_library name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  add_dependencies(${name} SparseOptIncGen)
  target_compile_options(${name} PRIVATE ${SPARSE_OPT_MLIR_OPTIONS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK_LIBS} SparseOptMLIR)
  target_precompile_headers(${name} REUSE_FROM SparseOptPrecompiled)
  install_sparse_opt_library(${name})
endfunction()

#   add_sparse_opt_tool(<name> <sources>... [LINK_LIBS <libs>...])
function(add_sparse_opt_tool name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_compile_options(${name} PRIVATE ${SPARSE_OPT_MLIR_OPTIONS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK_LIBS})
  install_sparse_opt_binary(${name})
endfunction()

# Runs mlir-tblgen on a file, once for each "<output> <options>..." string.
function(add_sparse_opt_tablegen target definitions)
  set(LLVM_TARGET_DEFINITIONS ${definitions})
  foreach(rule IN LISTS ARGN)
    separate_arguments(rule)
    tablegen(MLIR ${rule}
      EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
  endforeach()
  add_custom_target(${target} DEPENDS ${TABLEGEN_OUTPUT})
  add_dependencies(SparseOptIncGen ${target})
endfunction()

# Generates <build>/docs/<page>.md; the remaining arguments go to mlir-tblgen.
function(add_sparse_opt_doc definitions page)
  set(LLVM_TARGET_DEFINITIONS ${definitions})
  tablegen(MLIR ${page}.md ${ARGN}
    EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
  set(output ${PROJECT_BINARY_DIR}/docs/${page}.md)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -E copy ${page}.md ${output}
    DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${page}.md)
  add_custom_target(${page}DocGen DEPENDS ${output})
  add_dependencies(sparse-opt-doc ${page}DocGen)
endfunction()
