//===- DriverAPI.cpp - The exported CUDA driver API -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The device has the limits of an H100. Every call finishes before it returns,
// whatever its stream, and calls from different threads take turns.
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>

namespace sparse_opt::emulator {

/// Never destroyed, since a client's static destructors may still call us.
Context &primary = *new Context;
static thread_local Context *currentContext = nullptr;
static thread_local Fault lastFault(Status::Success, "no error");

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

Status inContext(const std::function<void()> &body) {
  return onDevice(0, [&] {
    if (!currentContext || !primary.numRetains)
      fail(Status::InvalidContext, "this thread has no current context");
    body();
  });
}

Status enqueue(Stream *stream, const std::function<Work()> &prepare) {
  return inContext([&] {
    Stream &queue = getStream(stream);
    Work work = prepare();
    if (queue.capture)
      queue.capture->work.push_back(std::move(work));
    else
      work();
  });
}

/// The positive number in the environment variable `name`, if that is set.
template <typename T>
static std::optional<T> readSetting(const char *name) {
  const char *text = std::getenv(name);
  if (!text)
    return std::nullopt;
  T value = 0;
  const char *end = text + std::strlen(text);
  if (std::from_chars(text, end, value).ptr != end || value < 1)
    fail(Status::InvalidValue, name, " must be a positive number, not '", text,
         "'");
  return value;
}

Stream &getStream(Stream *stream) {
  // The handles 0, 1 and 2 name the default streams.
  if (reinterpret_cast<uintptr_t>(stream) <= 2)
    return primary.defaultStream;
  return **findHandle(primary.streams, stream);
}

Status cuInit(unsigned flags) {
  return guard([&] {
    if (flags)
      fail(Status::InvalidValue, "the flags of cuInit must be 0");
    if (auto count = readSetting<int>("SPARSE_OPT_EMULATOR_MULTIPROCESSORS"))
      primary.device.numMultiprocessors = *count;
    if (auto bytes = readSetting<size_t>("SPARSE_OPT_EMULATOR_MEMORY"))
      primary.device.memory.setCapacity(*bytes);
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
      {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {Status::IllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {Status::NotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
      {Status::StreamCaptureUnsupported,
       "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {Status::InvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE"}};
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
  const std::map<int, size_t> attributes = {
      {1, kMaxThreadsPerBlock},                // MAX_THREADS_PER_BLOCK
      {2, kMaxBlockSize[0]},                   // MAX_BLOCK_DIM_X
      {3, kMaxBlockSize[1]},                   // MAX_BLOCK_DIM_Y
      {4, kMaxBlockSize[2]},                   // MAX_BLOCK_DIM_Z
      {5, kMaxGridSize[0]},                    // MAX_GRID_DIM_X
      {6, kMaxGridSize[1]},                    // MAX_GRID_DIM_Y
      {7, kMaxGridSize[2]},                    // MAX_GRID_DIM_Z
      {8, kDefaultSharedBytes},                // MAX_SHARED_MEMORY_PER_BLOCK
      {10, kWarpSize},                         // WARP_SIZE
      {16, primary.device.numMultiprocessors}, // MULTIPROCESSOR_COUNT
      {38, 0},                         // L2_CACHE_SIZE: there is no cache
      {39, kThreadsPerMultiprocessor}, // MAX_THREADS_PER_MULTIPROCESSOR
      {75, 9},                         // COMPUTE_CAPABILITY_MAJOR
      {76, 0},                         // COMPUTE_CAPABILITY_MINOR
      {81,
       kSharedBytesPerMultiprocessor}, // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
      {97, kMaxSharedBytes},           // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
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
    primary.graphs.clear();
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

Status cuMemAlloc_v2(DevicePointer *pointer, size_t size) {
  return inContext([&] {
    *nonNull(pointer) = primary.device.memory.allocate(size);
    ++primary.device.counts.allocations;
  });
}

Status cuMemFree_v2(DevicePointer pointer) {
  return inContext([&] {
    if (pointer)
      primary.device.memory.free(pointer);
  });
}

/// Queues `work` on a range of memory, unless that is empty.
static Status enqueueTransfer(Stream *stream, size_t size, const Work &work) {
  return enqueue(stream, [&] { return size ? work : [] {}; });
}

Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t size,
                            Stream *stream) {
  return enqueueTransfer(stream, size, [=] {
    std::memcpy(primary.device.memory.write(to, size), nonNull(from), size);
  });
}

Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t size,
                            Stream *stream) {
  return enqueueTransfer(stream, size, [=] {
    std::memcpy(nonNull(to), primary.device.memory.read(from, size), size);
  });
}

Status cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t size,
                            Stream *stream) {
  return enqueueTransfer(stream, size, [=] {
    const uint8_t *source = primary.device.memory.read(from, size);
    std::memmove(primary.device.memory.write(to, size), source, size);
  });
}

Status cuMemsetD8Async(DevicePointer to, unsigned char value, size_t size,
                       Stream *stream) {
  return enqueueTransfer(stream, size, [=] {
    std::memset(primary.device.memory.write(to, size), value, size);
  });
}

Status cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t size) {
  Status status = cuMemcpyHtoDAsync_v2(to, from, size, nullptr);
  return status == Status::Success ? cuCtxSynchronize() : status;
}

Status cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t size) {
  Status status = cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
  return status == Status::Success ? cuCtxSynchronize() : status;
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
  return inContext([&] {
    if (getStream(stream).capture)
      fail(Status::StreamCaptureUnsupported,
           "cannot wait for a stream that is being captured");
    ++primary.device.counts.synchronizations;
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
     << " shared_bank_conflicts=" << counts.bankConflicts
     << " wgmma=" << counts.wgmma << " wgmma.sp=" << counts.sparseWgmma
     << " graph_replays=" << counts.graphLaunches
     << " allocations=" << counts.allocations
     << " synchronizations=" << counts.synchronizations;
  line = os.str();
  return line.c_str();
}

} // namespace sparse_opt::emulator
