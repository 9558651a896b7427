//===- DriverAPI.h - The exported CUDA driver API ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The functions have the names and binary signatures of those in cuda.h, which
// is not needed to build them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_DRIVERAPI_H
#define SPARSE_OPT_LIB_EMULATOR_DRIVERAPI_H

#include "Fault.h"

#include <array>
#include <cstddef>

namespace sparse_opt::emulator {

struct Context;
struct Graph;
struct Kernel;
struct Module;
struct Stream;
using DevicePointer = uint64_t;

/// `CUlaunchAttribute`.
struct LaunchAttribute {
  enum Id : int { ClusterSize = 4, ProgrammaticStreamSerialization = 6 } id;
  alignas(8) unsigned values[16];
};

/// `CUlaunchConfig`.
struct LaunchConfig {
  std::array<unsigned, 3> gridSize, blockSize;
  unsigned sharedBytes;
  Stream *stream;
  const LaunchAttribute *attributes;
  unsigned numAttributes;
};

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Status cuInit(unsigned flags);
Status cuDriverGetVersion(int *version);
Status cuGetErrorName(Status status, const char **name);
/// Describes the calling thread's last fault, if that had this status.
Status cuGetErrorString(Status status, const char **message);

Status cuDeviceGetCount(int *count);
Status cuDeviceGet(int *device, int ordinal);
Status cuDeviceGetName(char *name, int length, int device);
Status cuDeviceGetAttribute(int *value, int attribute, int device);
Status cuDevicePrimaryCtxRetain(Context **context, int device);
Status cuDevicePrimaryCtxRelease_v2(int device);
Status cuCtxSetCurrent(Context *context);
Status cuCtxSynchronize();

Status cuModuleLoadData(Module **module, const void *image);
Status cuModuleUnload(Module *module);
Status cuModuleGetFunction(Kernel **kernel, Module *module, const char *name);
Status cuFuncSetAttribute(Kernel *kernel, int attribute, int value);

Status cuMemAlloc_v2(DevicePointer *pointer, size_t size);
Status cuMemFree_v2(DevicePointer pointer);
Status cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t size);
Status cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t size);
Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t size,
                            Stream *stream);
Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t size,
                            Stream *stream);
Status cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t size,
                            Stream *stream);
Status cuMemsetD8_v2(DevicePointer to, unsigned char value, size_t size);
Status cuMemsetD8Async(DevicePointer to, unsigned char value, size_t size,
                       Stream *stream);

Status cuStreamCreate(Stream **stream, unsigned flags);
Status cuStreamDestroy_v2(Stream *stream);
Status cuStreamSynchronize(Stream *stream);

/// Runs the kernel to its end, and returns its fault if it has one.
Status cuLaunchKernel(Kernel *kernel, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Stream *stream,
                      void **parameters, void **extra);
Status cuLaunchKernelEx(const LaunchConfig *config, Kernel *kernel,
                        void **parameters, void **extra);
Status cuOccupancyMaxActiveClusters(int *count, Kernel *kernel,
                                    const LaunchConfig *config);

Status cuStreamBeginCapture_v2(Stream *stream, int mode);
Status cuStreamEndCapture(Stream *stream, Graph **graph);
Status cuGraphInstantiateWithFlags(Graph **executable, Graph *graph,
                                   uint64_t flags);
Status cuGraphLaunch(Graph *executable, Stream *stream);
Status cuGraphDestroy(Graph *graph);
Status cuGraphExecDestroy(Graph *executable);

Status cuTensorMapEncodeTiled(void *result, unsigned dataType, unsigned rank,
                              DevicePointer address, const uint64_t *sizes,
                              const uint64_t *strides, const uint32_t *boxSizes,
                              const uint32_t *steps, unsigned interleave,
                              unsigned swizzle, unsigned l2Promotion,
                              unsigned fill);

/// A line of `name=count` pairs that total all calls so far. It is valid
/// until the thread's next call of this function.
const char *sparseOptEmulatorCounts();
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_DRIVERAPI_H
