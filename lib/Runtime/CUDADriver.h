//===- CUDADriver.h - The CUDA driver, loaded on demand ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Declares the little of the driver API that the runtime calls, so that it
// builds without CUDA and starts without a driver.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_CUDADRIVER_H
#define SPARSE_OPT_LIB_RUNTIME_CUDADRIVER_H

#include "SharedLibrary.h"

#include <cstdint>
#include <string_view>

namespace sparse_opt::cuda {

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kNoBinaryForGPU = 209;

/// A `CUfunction_attribute`.
inline constexpr int kMaxDynamicSharedBytes = 8;

/// Values of `CUdevice_attribute`.
inline constexpr int kMultiprocessorCount = 16, kCacheBytes = 38;
/// A `CUstream_flags` and a `CUstreamCaptureMode`.
inline constexpr int kNonBlockingStream = 1, kRelaxedCapture = 2;
/// A `CUtensorMapDataType`, `CUtensorMapInterleave`, `CUtensorMapSwizzle`,
/// `CUtensorMapL2promotion` and `CUtensorMapFloatOOBfill`.
inline constexpr int kMapOfBytes = 0, kNoInterleave = 0, kSwizzle128 = 3,
                     kPromote128 = 2, kFillWithZeros = 0;

using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Stream = struct OpaqueStream *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;
using Address = uint64_t;

/// The driver's functions, and the primary context of the first GPU.
class Driver {
public:
  /// Loads NVIDIA's driver or the emulator, which then stays loaded. Throws
  /// `Error` if it is missing or finds no GPU.
  static const Driver &get(bool emulate);

  /// Throws an `Error` that says "cannot `action`" unless `result` is success.
  void check(Result result, std::string_view action) const;

  /// Each thread needs this before any other call.
  Result makeCurrent() const { return ctxSetCurrent(context); }

  Result (*moduleLoadData)(Module *, const void *image);
  Result (*moduleUnload)(Module);
  Result (*moduleGetFunction)(Function *, Module, const char *name);
  Result (*funcSetAttribute)(Function, int attribute, int value);
  Result (*memAlloc)(Address *, size_t);
  Result (*memFree)(Address);
  Result (*memcpyHtoD)(Address, const void *, size_t);
  Result (*memcpyHtoDAsync)(Address, const void *, size_t, Stream);
  Result (*memcpyDtoHAsync)(void *, Address, size_t, Stream);
  Result (*memcpyDtoDAsync)(Address, Address, size_t, Stream);
  Result (*memsetD8Async)(Address, unsigned char, size_t, Stream);
  Result (*streamCreate)(Stream *, unsigned flags);
  Result (*streamDestroy)(Stream);
  Result (*streamSynchronize)(Stream);
  Result (*streamBeginCapture)(Stream, int mode);
  Result (*streamEndCapture)(Stream, Graph *);
  Result (*graphInstantiate)(GraphExec *, Graph, uint64_t flags);
  Result (*graphLaunch)(GraphExec, Stream);
  Result (*graphDestroy)(Graph);
  Result (*graphExecDestroy)(GraphExec);
  Result (*launchKernel)(Function, unsigned gridX, unsigned gridY,
                         unsigned gridZ, unsigned blockX, unsigned blockY,
                         unsigned blockZ, unsigned sharedBytes, Stream,
                         void **arguments, void **extra);
  Result (*tensorMapEncodeTiled)(void *map, int type, uint32_t rank,
                                 const void *data, const uint64_t *sizes,
                                 const uint64_t *strides, const uint32_t *box,
                                 const uint32_t *steps, int interleave,
                                 int swizzle, int promotion, int fill);

  int numMultiprocessors = 0, cacheBytes = 0;
  /// Null for NVIDIA's driver.
  const char *(*emulatorCounts)() = nullptr;

private:
  explicit Driver(bool emulate);

  SharedLibrary library;
  Context context = nullptr;
  Result (*ctxSetCurrent)(Context);
  Result (*getErrorString)(Result, const char **);
};

/// Owns a resource of the driver.
template <typename Handle, auto Release>
class Resource {
public:
  explicit Resource(const Driver &driver) : driver(driver) {}
  Resource(const Resource &) = delete;
  Resource &operator=(const Resource &) = delete;
  ~Resource() { reset(); }

  void reset() {
    if (handle && driver.makeCurrent() == kSuccess)
      (driver.*Release)(handle);
    handle = {};
  }

  Handle handle{};

protected:
  const Driver &driver;
};

} // namespace sparse_opt::cuda

#endif // SPARSE_OPT_LIB_RUNTIME_CUDADRIVER_H
