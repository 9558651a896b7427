//===- CUDADriver.cpp - The CUDA driver, loaded on demand -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CUDADriver.h"

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Model.h"

using namespace sparse_opt;
using namespace sparse_opt::cuda;

Driver::Driver(bool emulate)
    : library(emulate ? "libSparseOptEmulator.so" : "libcuda.so.1") {
  library.lookUp("cuCtxSetCurrent", ctxSetCurrent);
  library.lookUp("cuFuncSetAttribute", funcSetAttribute);
  library.lookUp("cuGetErrorString", getErrorString);
  library.lookUp("cuGraphDestroy", graphDestroy);
  library.lookUp("cuGraphExecDestroy", graphExecDestroy);
  library.lookUp("cuGraphInstantiateWithFlags", graphInstantiate);
  library.lookUp("cuGraphLaunch", graphLaunch);
  library.lookUp("cuLaunchKernel", launchKernel);
  library.lookUp("cuMemAlloc_v2", memAlloc);
  library.lookUp("cuMemFree_v2", memFree);
  library.lookUp("cuMemcpyDtoDAsync_v2", memcpyDtoDAsync);
  library.lookUp("cuMemcpyDtoHAsync_v2", memcpyDtoHAsync);
  library.lookUp("cuMemcpyHtoDAsync_v2", memcpyHtoDAsync);
  library.lookUp("cuMemcpyHtoD_v2", memcpyHtoD);
  library.lookUp("cuMemsetD8Async", memsetD8Async);
  library.lookUp("cuModuleGetFunction", moduleGetFunction);
  library.lookUp("cuModuleLoadData", moduleLoadData);
  library.lookUp("cuModuleUnload", moduleUnload);
  library.lookUp("cuStreamBeginCapture_v2", streamBeginCapture);
  library.lookUp("cuStreamCreate", streamCreate);
  library.lookUp("cuStreamDestroy_v2", streamDestroy);
  library.lookUp("cuStreamEndCapture", streamEndCapture);
  library.lookUp("cuStreamSynchronize", streamSynchronize);
  library.lookUp("cuTensorMapEncodeTiled", tensorMapEncodeTiled);
  if (emulate)
    library.lookUp("sparseOptEmulatorCounts", emulatorCounts);

  Result (*init)(unsigned flags);
  Result (*deviceGet)(int *device, int ordinal);
  Result (*deviceGetAttribute)(int *value, int attribute, int device);
  Result (*primaryCtxRetain)(Context *, int device);
  library.lookUp("cuInit", init);
  library.lookUp("cuDeviceGet", deviceGet);
  library.lookUp("cuDeviceGetAttribute", deviceGetAttribute);
  library.lookUp("cuDevicePrimaryCtxRetain", primaryCtxRetain);
  int device;
  check(init(0), "start the CUDA driver");
  check(deviceGet(&device, 0), "find a GPU");
  check(primaryCtxRetain(&context, device), "open the GPU");
  check(deviceGetAttribute(&numMultiprocessors, kMultiprocessorCount, device),
        "count the GPU's multiprocessors");
  check(deviceGetAttribute(&cacheBytes, kCacheBytes, device),
        "size the GPU's cache");
}

const Driver &Driver::get(bool emulate) {
  // Never destroyed, since a model may outlive any static object.
  try {
    if (emulate) {
      static const Driver *emulator = new Driver(/*emulate=*/true);
      return *emulator;
    }
    static const Driver *hardware = new Driver(/*emulate=*/false);
    return *hardware;
  } catch (const Error &error) {
    if (emulate)
      throw Error("cannot load the emulator: ", error.what());
    throw Error("no CUDA GPU is available (", error.what(), ")");
  }
}

void sparse_opt::requireGPU() { Driver::get(/*emulate=*/false); }

void Driver::check(Result result, std::string_view action) const {
  if (result == kSuccess)
    return;
  const char *message = nullptr;
  getErrorString(result, &message);
  throw Error("cannot ", action, ": ", message ? message : "unknown error",
              " (CUDA error ", result, ")");
}
