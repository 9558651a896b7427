add_sparse_opt_unittest(RuntimeTests
  AtomicOutputTest.cpp
  GPUDeviceTest.cpp
  ModelTest.cpp
  SafetensorsTest.cpp
  SessionTest.cpp
  ThreadPoolTest.cpp

  LINK_LIBS SparseOptRuntime)
target_include_directories(RuntimeTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_options(RuntimeTests PRIVATE LINKER:--wrap=_Znwm)
set_target_properties(RuntimeTests PROPERTIES
  BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(RuntimeTests SparseOptEmulator)
if(TARGET SparseOptRuntimeC)
  target_sources(RuntimeTests PRIVATE CAPITest.cpp)
  target_link_libraries(RuntimeTests PRIVATE SparseOptRuntimeC)
endif()

foreach(version 1 2)
  set(model TestModel${version})
  add_sparse_opt_library(${model} MODULE TestModel.cpp)
  set_target_properties(${model} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${model} PRIVATE VERSION=${version})
  # Relative to the test program, so that ccache sees the same command in any
  # checkout.
  target_compile_definitions(RuntimeTests PRIVATE
    TEST_MODEL_${version}="$<TARGET_FILE_NAME:${model}>")
  add_dependencies(RuntimeTests ${model})
endforeach()
