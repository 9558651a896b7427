# <build>/python/sparse_opt is laid out like the package in a wheel, where the
# emulator is in lib.

set(venv_python ${PROJECT_SOURCE_DIR}/.venv/bin/python)
if(NOT DEFINED Python_EXECUTABLE AND EXISTS ${venv_python})
  set(Python_EXECUTABLE ${venv_python})
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3.1 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers or nanobind are missing")
  endif()
  message(STATUS "Not building the Python package: it needs Python's headers "
                 "and nanobind")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/sparse_opt)
file(MAKE_DIRECTORY ${package})
foreach(name IN ITEMS __init__.py _compiler.pyi _driver.py _model.py _options.py
                      _runtime.pyi _tools.py _torch.py _transcript.py py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sparse_opt/${name} ${package}/${name}
    SYMBOLIC)
endforeach()
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)

function(add_python_module name library)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN sparse_opt
    ${ARGN})
  target_compile_options(${name} PRIVATE ${SPARSE_OPT_WARNINGS})
  target_link_libraries(${name} PRIVATE ${library})
  # Each module keeps its copy of our libraries to itself.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,libSparseOptRuntime.a)
  add_dependencies(${name} SparseOptEmulator)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${package}
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/lib"
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name} DESTINATION . COMPONENT Python EXCLUDE_FROM_ALL)
endfunction()

add_python_module(_runtime SparseOptRuntime Arrays.cpp RuntimeModule.cpp)
add_python_module(_compiler SparseOptTrainingDriver CompilerModule.cpp)
