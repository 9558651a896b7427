//===- DriverAPI.cpp - The exported CUDA driver API -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The device has the limits of an A100. Every call finishes before it returns,
// whatever its stream, and calls from different threads take turns.
//
//===----------------------------------------------------------------------===//

#include "DriverAPI.h"
#include "Machine.h"
#include "Module.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

namespace sparse_opt::emulator {

static constexpr unsigned kMaxThreadsPerBlock = kMaxWarps * kWarpSize;
static constexpr Dim3 kMaxBlockSize = {1024, 1024, 64};
static constexpr Dim3 kMaxGridSize = {0x7fffffff, 65535, 65535};
static constexpr size_t kDefaultSharedBytes = 48 * 1024;
static constexpr size_t kMaxSharedBytes = 163 * 1024;

struct Stream {};

struct Context {
  std::mutex mutex;
  bool initialized = false;
  unsigned numRetains = 0;
  Device device;
  std::vector<std::unique_ptr<Module>> modules;
  std::vector<std::unique_ptr<Stream>> streams;
};

/// Never destroyed, since a client's static destructors may still call us.
static Context &primary = *new Context;
static thread_local Context *currentContext = nullptr;
static thread_local Fault lastFault(Status::Success, "no error");

/// Runs the body of an API function, and turns its fault into a status.
static Status guard(const std::function<void()> &body) {
  std::lock_guard lock(primary.mutex);
  try {
    body();
    return Status::Success;
  } catch (const Fault &fault) {
    lastFault = fault;
  } catch (const std::bad_alloc &) {
    lastFault = Fault(Status::OutOfMemory, "the host is out of memory");
  }
  return lastFault.status;
}

static Status onDevice(int device, const std::function<void()> &body) {
  return guard([&] {
    if (!primary.initialized)
      fail(Status::NotInitialized, "cuInit has not been called");
    if (device != 0)
      fail(Status::InvalidDevice, "there is no device ", device);
    body();
  });
}

static Status inContext(const std::function<void()> &body) {
  return onDevice(0, [&] {
    if (!currentContext || !primary.numRetains)
      fail(Status::InvalidContext, "this thread has no current context");
    body();
  });
}

template <typename T>
static T *nonNull(T *pointer) {
  if (!pointer)
    fail(Status::InvalidValue, "a pointer argument is null");
  return pointer;
}

template <typename T>
static auto findHandle(std::vector<std::unique_ptr<T>> &owners, T *handle) {
  auto found = std::ranges::find(owners, handle, &std::unique_ptr<T>::get);
  if (found == owners.end())
    fail(Status::InvalidHandle, "the module or stream does not exist");
  return found;
}

static Status onStream(Stream *stream, const std::function<void()> &body) {
  return inContext([&] {
    // The handles 0, 1 and 2 name the default streams.
    if (reinterpret_cast<uintptr_t>(stream) > 2)
      findHandle(primary.streams, stream);
    body();
  });
}

static void checkKernel(const Kernel *handle) {
  for (const std::unique_ptr<Module> &module : primary.modules)
    for (const Kernel &kernel : module->kernels)
      if (&kernel == handle)
        return;
  fail(Status::InvalidHandle, "the function is not in a loaded module");
}

static uint64_t getVolume(Dim3 size) {
  return uint64_t(size[0]) * size[1] * size[2];
}

static void checkLimits(const Launch &launch) {
  const Kernel &kernel = launch.kernel;
  auto reject = [&](auto... why) {
    fail(Status::InvalidValue, "kernel '", kernel.name, "': ", why...);
  };
  auto checkSize = [&](const char *name, Dim3 size, Dim3 limit) {
    for (unsigned axis = 0; axis < 3; ++axis)
      if (size[axis] == 0 || size[axis] > limit[axis])
        reject(name, " size ", size[axis], " along ", "xyz"[axis],
               " is not between 1 and ", limit[axis]);
  };
  checkSize("grid", launch.gridSize, kMaxGridSize);
  checkSize("block", launch.blockSize, kMaxBlockSize);

  uint64_t maxThreads = kMaxThreadsPerBlock;
  if (kernel.maxBlockSize)
    maxThreads = std::min(maxThreads, getVolume(*kernel.maxBlockSize));
  if (getVolume(launch.blockSize) > maxThreads)
    reject(getVolume(launch.blockSize),
           " threads per block exceed the limit of ", maxThreads);
  if (kernel.requiredBlockSize && *kernel.requiredBlockSize != launch.blockSize)
    reject("the block size differs from .reqntid");

  size_t maxBytes = kernel.maxDynamicSharedBytes.value_or(
      kDefaultSharedBytes - kernel.staticSharedBytes);
  if (launch.dynamicSharedBytes > maxBytes)
    reject(launch.dynamicSharedBytes,
           " bytes of dynamic shared memory exceed the limit of ", maxBytes,
           "; cuFuncSetAttribute sets it");
}

Status cuInit(unsigned flags) {
  return guard([&] {
    if (flags)
      fail(Status::InvalidValue, "the flags of cuInit must be 0");
    primary.initialized = true;
  });
}

Status cuDriverGetVersion(int *version) {
  return guard([&] { *nonNull(version) = 13000; });
}

Status cuGetErrorName(Status status, const char **name) {
  static constexpr std::pair<Status, const char *> names[] = {
      {Status::Success, "CUDA_SUCCESS"},
      {Status::InvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {Status::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {Status::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {Status::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {Status::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {Status::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
      {Status::InvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {Status::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {Status::NotFound, "CUDA_ERROR_NOT_FOUND"},
      {Status::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {Status::IllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
      {Status::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS"},
      {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"}};
  if (!name)
    return Status::InvalidValue;
  *name = nullptr;
  for (auto [known, spelling] : names)
    if (known == status)
      *name = spelling;
  return *name ? Status::Success : Status::InvalidValue;
}

Status cuGetErrorString(Status status, const char **message) {
  if (!message || status != lastFault.status)
    return cuGetErrorName(status, message);
  *message = lastFault.what();
  return Status::Success;
}

Status cuDeviceGetCount(int *count) {
  return onDevice(0, [&] { *nonNull(count) = 1; });
}

Status cuDeviceGet(int *device, int ordinal) {
  return onDevice(ordinal, [&] { *nonNull(device) = ordinal; });
}

Status cuDeviceGetName(char *name, int length, int device) {
  return onDevice(device, [&] {
    std::snprintf(nonNull(name), std::max(length, 0),
                  "sparse-opt PTX emulator");
  });
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
  // The keys are values of CUdevice_attribute.
  static const std::map<int, int> attributes = {
      {1, kMaxThreadsPerBlock}, // MAX_THREADS_PER_BLOCK
      {2, kMaxBlockSize[0]},    // MAX_BLOCK_DIM_X
      {3, kMaxBlockSize[1]},    // MAX_BLOCK_DIM_Y
      {4, kMaxBlockSize[2]},    // MAX_BLOCK_DIM_Z
      {5, kMaxGridSize[0]},     // MAX_GRID_DIM_X
      {6, kMaxGridSize[1]},     // MAX_GRID_DIM_Y
      {7, kMaxGridSize[2]},     // MAX_GRID_DIM_Z
      {8, kDefaultSharedBytes}, // MAX_SHARED_MEMORY_PER_BLOCK
      {10, kWarpSize},          // WARP_SIZE
      {16, 108},                // MULTIPROCESSOR_COUNT
      {39, 2048},               // MAX_THREADS_PER_MULTIPROCESSOR
      {75, 8},                  // COMPUTE_CAPABILITY_MAJOR
      {76, 0},                  // COMPUTE_CAPABILITY_MINOR
      {81, 164 * 1024},         // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
      {97, kMaxSharedBytes},    // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
  };
  return onDevice(device, [&] {
    if (!attributes.contains(attribute))
      fail(Status::InvalidValue, "device attribute ", attribute,
           " is not emulated");
    *nonNull(value) = attributes.at(attribute);
  });
}

Status cuDevicePrimaryCtxRetain(Context **context, int device) {
  return onDevice(device, [&] {
    *nonNull(context) = &primary;
    ++primary.numRetains;
  });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
  return onDevice(device, [&] {
    if (!primary.numRetains)
      fail(Status::InvalidContext, "the primary context is not retained");
    if (--primary.numRetains)
      return;
    primary.modules.clear();
    primary.streams.clear();
    primary.device.memory = {};
  });
}

Status cuCtxSetCurrent(Context *context) {
  return onDevice(0, [&] {
    if (context && context != &primary)
      fail(Status::InvalidContext, "the context does not exist");
    currentContext = context;
  });
}

Status cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }

Status cuModuleLoadData(Module **module, const void *image) {
  return inContext([&] {
    nonNull(module);
    const auto *text = static_cast<const char *>(nonNull(image));
    if (std::strncmp(text, "\177ELF", 4) == 0)
      fail(Status::NoBinaryForGpu, "the emulator runs PTX, not machine code");
    *module =
        primary.modules.emplace_back(Module::load(text, primary.device.memory))
            .get();
  });
}

Status cuModuleUnload(Module *module) {
  return inContext(
      [&] { primary.modules.erase(findHandle(primary.modules, module)); });
}

Status cuModuleGetFunction(Kernel **kernel, Module *module, const char *name) {
  return inContext([&] {
    findHandle(primary.modules, module);
    auto found =
        std::ranges::find(module->kernels, nonNull(name), &Kernel::name);
    if (found == module->kernels.end())
      fail(Status::NotFound, "the module has no kernel '", name, "'");
    *nonNull(kernel) = &*found;
  });
}

Status cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  constexpr int maxDynamicSharedSize = 8, preferredSharedCarveout = 9;
  return inContext([&] {
    checkKernel(kernel);
    if (attribute == preferredSharedCarveout)
      return;
    if (attribute != maxDynamicSharedSize)
      fail(Status::InvalidValue, "function attribute ", attribute,
           " cannot be set");
    if (value < 0 || value + kernel->staticSharedBytes > kMaxSharedBytes)
      fail(Status::InvalidValue, "kernel '", kernel->name, "' cannot have ",
           value, " bytes of dynamic shared memory; a block has at most ",
           kMaxSharedBytes);
    kernel->maxDynamicSharedBytes = value;
  });
}

Status cuMemAlloc_v2(DevicePointer *pointer, size_t size) {
  return inContext(
      [&] { *nonNull(pointer) = primary.device.memory.allocate(size); });
}

Status cuMemFree_v2(DevicePointer pointer) {
  return inContext([&] {
    if (pointer)
      primary.device.memory.free(pointer);
  });
}

Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t size,
                            Stream *stream) {
  return onStream(stream, [&] {
    if (size)
      std::memcpy(primary.device.memory.write(to, size), nonNull(from), size);
  });
}

Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t size,
                            Stream *stream) {
  return onStream(stream, [&] {
    if (size)
      std::memcpy(nonNull(to), primary.device.memory.read(from, size), size);
  });
}

Status cuMemsetD8Async(DevicePointer to, unsigned char value, size_t size,
                       Stream *stream) {
  return onStream(stream, [&] {
    if (size)
      std::memset(primary.device.memory.write(to, size), value, size);
  });
}

Status cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t size) {
  return cuMemcpyHtoDAsync_v2(to, from, size, nullptr);
}

Status cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t size) {
  return cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
}

Status cuMemsetD8_v2(DevicePointer to, unsigned char value, size_t size) {
  return cuMemsetD8Async(to, value, size, nullptr);
}

Status cuStreamCreate(Stream **stream, unsigned flags) {
  return inContext([&] {
    *nonNull(stream) =
        primary.streams.emplace_back(std::make_unique<Stream>()).get();
  });
}

Status cuStreamDestroy_v2(Stream *stream) {
  return inContext(
      [&] { primary.streams.erase(findHandle(primary.streams, stream)); });
}

Status cuStreamSynchronize(Stream *stream) {
  return onStream(stream, [] {});
}

Status cuLaunchKernel(Kernel *kernel, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Stream *stream,
                      void **parameters, void **extra) {
  return onStream(stream, [&] {
    checkKernel(kernel);
    if (extra)
      fail(Status::InvalidValue,
           "parameters passed through 'extra' are not emulated");
    Launch launch{*kernel,
                  {gridX, gridY, gridZ},
                  {blockX, blockY, blockZ},
                  sharedBytes,
                  std::vector<uint8_t>(kernel->parameterBytes)};
    checkLimits(launch);
    for (auto [offset, size] : kernel->parameters)
      std::memcpy(launch.parameters.data() + offset,
                  nonNull(*nonNull(parameters++)), size);
    run(primary.device, launch);
  });
}

const char *sparseOptEmulatorCounts() {
  static thread_local std::string line;
  std::lock_guard lock(primary.mutex);
  const Counts &counts = primary.device.counts;
  std::ostringstream os;
  os << "launches=" << counts.launches
     << " instructions=" << counts.instructions << " mma=" << counts.mma
     << " mma.sp=" << counts.sparseMma
     << " global_bytes_read=" << counts.globalBytesRead
     << " global_bytes_written=" << counts.globalBytesWritten
     << " shared_bank_conflicts=" << counts.bankConflicts;
  line = os.str();
  return line.c_str();
}

} // namespace sparse_opt::emulator
