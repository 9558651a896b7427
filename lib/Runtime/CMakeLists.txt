find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
export_sparse_opt_dependency(Threads)

add_sparse_opt_library(SparseOptRuntime
  AtomicOutput.cpp
  CPUDevice.cpp
  CPUFeatures.cpp
  CUDADriver.cpp
  CUDAGraphs.cpp
  File.cpp
  GPUDevice.cpp
  HostBuffer.cpp
  Inputs.cpp
  Interrupt.cpp
  Manifest.cpp
  Model.cpp
  Safetensors.cpp
  Session.cpp
  SharedLibrary.cpp
  Tensor.cpp
  ThreadPool.cpp

  LINK_LIBS Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(SparseOptRuntime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(SparseOptRuntime PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
