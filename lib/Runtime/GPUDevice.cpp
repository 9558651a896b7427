//===- GPUDevice.cpp - Runs a model through the CUDA driver ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CUDAGraphs.h"
#include "Device.h"
#include "File.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/HostBuffer.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

using namespace sparse_opt;
using cuda::Resource;

namespace {

/// Device memory that only grows.
class DeviceBuffer : public Resource<cuda::Address, &cuda::Driver::memFree> {
public:
  using Resource::Resource;

  void *reserve(int64_t size) {
    if (!handle || size > capacity) {
      reset();
      cuda::Address address;
      driver.check(driver.memAlloc(&address, std::max<int64_t>(size, 1)),
                   "allocate " + std::to_string(size) + " bytes on the GPU");
      handle = address;
      capacity = size;
    }
    return reinterpret_cast<void *>(handle);
  }

private:
  int64_t capacity = 0;
};

struct Kernel {
  std::string name;
  cuda::Function function = nullptr;
  /// How much dynamic shared memory it has been allowed so far.
  mutable std::atomic<int64_t> sharedBytesLimit = 0;
};

class GPUDevice final : public Device {
public:
  GPUDevice(const std::filesystem::path &folder, const Manifest &manifest,
            std::span<const TensorView> tensors, bool emulate);

  std::unique_ptr<Executor> createExecutor(int numThreads) const override;
  std::string getEmulatorCounts() const override {
    return driver.emulatorCounts ? driver.emulatorCounts() : "";
  }

  void launch(const abi::Launch &launch, void **arguments,
              cuda::Stream stream) const;

  const cuda::Driver &driver;
  std::vector<const void *> parameters;

private:
  void allowSharedBytes(const Kernel &kernel, int64_t size) const;

  Resource<cuda::Module, &cuda::Driver::moduleUnload> module{driver};
  std::deque<Kernel> kernels;
  std::deque<DeviceBuffer> parameterBuffers;
  mutable std::mutex limitMutex;
};

class GPUExecutor final : public Executor {
public:
  explicit GPUExecutor(const GPUDevice &device);

  int32_t execute(const Request &request) override;
  void setState(size_t position, const TensorView &value) override;
  const void *getState(size_t position, int64_t size) override;

private:
  static void launch(const abi::Call *call, const abi::Launch *launch);
  static void describeMatrix(const abi::Call *call, abi::TensorMap *map,
                             const void *data, int64_t rows, int64_t rowBytes,
                             int64_t boxRows);
  /// Runs `action` for compiled code, unless an earlier one has failed.
  template <typename Action>
  static void attempt(const abi::Call *call, Action action);
  /// Queues the kernels of a call on `target`.
  void enqueue(const Request &request, const abi::Call &call,
               cuda::Stream target);
  void submit(const Request &request, const abi::Call &call);
  void time(const Request &request, const abi::Call &call);
  void uploadInputs(const Request &request);
  void download(std::span<std::byte> target, const void *source);

  const GPUDevice &device;
  const cuda::Driver &driver = device.driver;
  Resource<cuda::Stream, &cuda::Driver::streamDestroy> stream{driver};
  std::vector<const void *> parameters = device.parameters;
  std::map<size_t, DeviceBuffer> state;
  std::map<size_t, HostBuffer> downloadedState;
  std::deque<DeviceBuffer> inputBuffers, outputBuffers;
  DeviceBuffer workspace{driver}, failedCheck{driver}, scratch{driver};
  std::vector<const void *> inputs;
  std::vector<void *> outputs, kernelArguments;
  /// Where compiled code launches: `stream`, or one that is being captured.
  cuda::Stream launchStream = nullptr;
  cuda::ReplayCache replays{driver};
  cuda::ReplayCache::Key key;
  /// Copies of an input, for timing.
  DeviceBuffer copies{driver};
  /// Kept for later, since an exception cannot pass through compiled code.
  std::exception_ptr launchFailure;
};

} // namespace

//===----------------------------------------------------------------------===//
// GPUDevice
//===----------------------------------------------------------------------===//

static const cuda::Driver &getDriver(bool emulate) {
  try {
    return cuda::Driver::get(emulate);
  } catch (const Error &error) {
    if (emulate)
      throw;
    throw Error("the model was compiled for a GPU, but ", error.what(),
                "; use --emulate to run it on the emulator, or compile it with "
                "--target cpu");
  }
}

GPUDevice::GPUDevice(const std::filesystem::path &folder,
                     const Manifest &manifest,
                     std::span<const TensorView> tensors, bool emulate)
    : driver(getDriver(emulate)) {
  driver.check(driver.makeCurrent(), "use the GPU");
  auto load = [&](const char *name) {
    return driver.moduleLoadData(&module.handle,
                                 File(folder / name).readAll().c_str());
  };
  cuda::Result result = load(kCubinFile);
  if (result == cuda::kNoBinaryForGPU)
    result = load(kPtxFile);
  driver.check(result, "load kernels for " + manifest.target + " on this GPU");

  for (const std::string &name : manifest.kernels) {
    Kernel &kernel = kernels.emplace_back();
    kernel.name = name;
    driver.check(
        driver.moduleGetFunction(&kernel.function, module.handle, name.c_str()),
        "find the kernel '" + name + "'");
  }

  for (const TensorView &tensor : tensors) {
    if (std::ranges::count(manifest.state,
                           manifest.parameters[parameters.size()])) {
      parameters.push_back(nullptr);
      continue;
    }
    DeviceBuffer &buffer = parameterBuffers.emplace_back(driver);
    int64_t size = tensor.getByteSize();
    parameters.push_back(buffer.reserve(size));
    if (size)
      driver.check(driver.memcpyHtoD(buffer.handle, tensor.data, size),
                   "copy the weights to the GPU");
  }
}

std::unique_ptr<Executor> GPUDevice::createExecutor(int) const {
  return std::make_unique<GPUExecutor>(*this);
}

/// A kernel gets more than 48 KiB of shared memory only by asking beforehand.
void GPUDevice::allowSharedBytes(const Kernel &kernel, int64_t size) const {
  if (size <= kernel.sharedBytesLimit)
    return;
  std::lock_guard lock(limitMutex);
  size = std::max<int64_t>(size, kernel.sharedBytesLimit);
  driver.check(driver.funcSetAttribute(kernel.function,
                                       cuda::kMaxDynamicSharedBytes, size),
               "give the kernel '" + kernel.name + "' " + std::to_string(size) +
                   " bytes of shared memory");
  kernel.sharedBytesLimit = size;
}

void GPUDevice::launch(const abi::Launch &launch, void **arguments,
                       cuda::Stream stream) const {
  const Kernel &kernel = kernels.at(launch.kernel);
  if (std::ranges::count(launch.grid, 0))
    return;
  auto [x, y, z] = launch.grid;
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX)
    throw Error("these inputs are too large for the kernel '", kernel.name,
                "': its grid would be ", formatShape(launch.grid));

  allowSharedBytes(kernel, launch.sharedBytes);
  if (cuda::Result result = driver.launchKernel(
          kernel.function, x, y, z, launch.threadsPerBlock, 1, 1,
          launch.sharedBytes, stream, arguments, nullptr))
    driver.check(result, "launch the kernel '" + kernel.name + "'");
}

//===----------------------------------------------------------------------===//
// GPUExecutor
//===----------------------------------------------------------------------===//

GPUExecutor::GPUExecutor(const GPUDevice &device) : device(device) {
  driver.check(driver.makeCurrent(), "use the GPU");
  // With no flags, the stream waits for the weights on the default stream.
  driver.check(driver.streamCreate(&stream.handle, 0), "create a stream");
  scratch.reserve(abi::kScratchBytes);
  driver.check(driver.memsetD8Async(scratch.handle, 0,
                                    abi::kScratchCounters * sizeof(int32_t),
                                    stream.handle),
               "clear the scratch memory");
}

template <typename Action>
void GPUExecutor::attempt(const abi::Call *call, Action action) {
  auto &self = *static_cast<GPUExecutor *>(call->context);
  if (self.launchFailure)
    return;
  try {
    action(self);
  } catch (...) {
    self.launchFailure = std::current_exception();
  }
}

void GPUExecutor::launch(const abi::Call *call, const abi::Launch *launch) {
  attempt(call, [&](GPUExecutor &self) {
    self.kernelArguments.clear();
    for (const int64_t &argument :
         std::span(launch->arguments, launch->numArguments))
      self.kernelArguments.push_back(const_cast<int64_t *>(&argument));
    self.device.launch(*launch, self.kernelArguments.data(), self.launchStream);
  });
}

void GPUExecutor::describeMatrix(const abi::Call *call, abi::TensorMap *map,
                                 const void *data, int64_t rows,
                                 int64_t rowBytes, int64_t boxRows) {
  attempt(call, [&](GPUExecutor &self) {
    // A copy has signed 32-bit coordinates, and may start a tile beyond the
    // edge.
    if (std::max(rows, rowBytes) > INT32_MAX - 256)
      throw Error("these inputs are too large for bulk copies: a product has ",
                  rows, " rows of ", rowBytes, " bytes");
    const uint64_t sizes[] = {uint64_t(rowBytes), uint64_t(rows)};
    const uint32_t box[] = {128, uint32_t(boxRows)}, steps[] = {1, 1};
    if (cuda::Result result = self.driver.tensorMapEncodeTiled(
            map, cuda::kMapOfBytes, /*rank=*/2, data, sizes, /*strides=*/sizes,
            box, steps, cuda::kNoInterleave, cuda::kSwizzle128,
            cuda::kPromote128, cuda::kFillWithZeros))
      self.driver.check(result, "describe a product's input for bulk copies");
  });
}

void GPUExecutor::uploadInputs(const Request &request) {
  inputs.clear();
  for (const TensorView *input : request.inputs) {
    if (inputs.size() == inputBuffers.size())
      inputBuffers.emplace_back(driver);
    DeviceBuffer &buffer = inputBuffers[inputs.size()];
    int64_t size = input->getByteSize();
    inputs.push_back(buffer.reserve(size));
    if (size)
      driver.check(driver.memcpyHtoDAsync(buffer.handle, input->data, size,
                                          stream.handle),
                   "copy an input to the GPU");
  }
}

void GPUExecutor::download(std::span<std::byte> target, const void *source) {
  if (!target.empty())
    driver.check(driver.memcpyDtoHAsync(target.data(),
                                        reinterpret_cast<cuda::Address>(source),
                                        target.size(), stream.handle),
                 "run the model");
}

void GPUExecutor::setState(size_t position, const TensorView &value) {
  driver.check(driver.makeCurrent(), "use the GPU");
  DeviceBuffer &buffer = state.try_emplace(position, driver).first->second;
  int64_t size = value.getByteSize();
  parameters[position] = buffer.reserve(size);
  if (size)
    driver.check(driver.memcpyHtoD(buffer.handle, value.data, size),
                 "copy the state to the GPU");
}

const void *GPUExecutor::getState(size_t position, int64_t size) {
  driver.check(driver.makeCurrent(), "use the GPU");
  void *data = downloadedState[position].reserve(size);
  download({static_cast<std::byte *>(data), size_t(size)},
           parameters[position]);
  driver.check(driver.streamSynchronize(stream.handle),
               "copy the state from the GPU");
  return data;
}

void GPUExecutor::enqueue(const Request &request, const abi::Call &call,
                          cuda::Stream target) {
  launchStream = target;
  request.function(&call);
  if (launchFailure)
    std::rethrow_exception(std::exchange(launchFailure, nullptr));
}

/// Compiled code never sees the contents of a tensor, so its launches depend
/// only on sizes and addresses.
void GPUExecutor::submit(const Request &request, const abi::Call &call) {
  key.assign({reinterpret_cast<int64_t>(request.function),
              reinterpret_cast<int64_t>(call.workspace)});
  key.insert(key.end(), request.symbols.begin(), request.symbols.end());
  auto addAddresses = [&](const auto &addresses) {
    for (const void *address : addresses)
      key.push_back(reinterpret_cast<int64_t>(address));
  };
  addAddresses(inputs);
  addAddresses(outputs);
  addAddresses(parameters);
  auto work = [&](cuda::Stream target) { enqueue(request, call, target); };
  // By reference, so that the `std::function` does not allocate.
  replays.submit(key, stream.handle, std::ref(work));
}

void GPUExecutor::time(const Request &request, const abi::Call &call) {
  constexpr int64_t kMaxCopies = 1024, kMinCalls = 20;
  Request::Timing &timing = *request.timing;
  int64_t numCopies = 1, pitch = 0;
  char *firstCopy = nullptr;
  if (timing.coldInput) {
    int64_t size = request.inputs[*timing.coldInput]->getByteSize();
    pitch = (size / abi::kBufferAlignment + 1) * abi::kBufferAlignment;
    numCopies =
        std::clamp<int64_t>(3 * driver.cacheBytes / pitch + 1, 2, kMaxCopies);
    firstCopy = static_cast<char *>(copies.reserve(numCopies * pitch));
    for (int64_t index = 0; index < numCopies; ++index)
      driver.check(
          driver.memcpyDtoDAsync(copies.handle + index * pitch,
                                 inputBuffers[*timing.coldInput].handle, size,
                                 stream.handle),
          "copy an input on the GPU");
  }
  // What an earlier call left must not pass for a result.
  for (size_t i = 0; i < outputs.size(); ++i)
    driver.check(driver.memsetD8Async(outputBuffers[i].handle, 0xff,
                                      request.outputs[i].size(), stream.handle),
                 "run the model");

  bool isEmulated = driver.emulatorCounts;
  int64_t numCalls =
      isEmulated ? 2 : (kMinCalls + numCopies - 1) / numCopies * numCopies;
  cuda::Replay replay(driver, [&](cuda::Stream target) {
    for (int64_t index = 0; index < numCalls; ++index) {
      if (timing.coldInput)
        inputs[*timing.coldInput] = firstCopy + index % numCopies * pitch;
      enqueue(request, call, target);
    }
  });
  if (isEmulated)
    replay.launch(stream.handle);
  else
    timing.microseconds = replay.time(stream.handle) / numCalls;
}

int32_t GPUExecutor::execute(const Request &request) {
  driver.check(driver.makeCurrent(), "use the GPU");
  outputs.clear();
  for (std::span<std::byte> output : request.outputs) {
    if (outputs.size() == outputBuffers.size())
      outputBuffers.emplace_back(driver);
    outputs.push_back(outputBuffers[outputs.size()].reserve(output.size()));
  }
  int32_t status = 0;
  abi::Call call{.symbols = request.symbols.data(),
                 .outputs = outputs.data(),
                 .parameters = parameters.data(),
                 .workspace = workspace.reserve(request.workspaceBytes),
                 .failedCheck = static_cast<int32_t *>(
                     failedCheck.reserve(sizeof(status))),
                 .numThreads = 1,
                 .launch = launch,
                 .context = this,
                 .numMultiprocessors = driver.numMultiprocessors,
                 .scratch = scratch.reserve(abi::kScratchBytes),
                 .describeMatrix = describeMatrix};

  try {
    uploadInputs(request);
    call.inputs = inputs.data();
    driver.check(driver.memsetD8Async(failedCheck.handle, 0, sizeof(status),
                                      stream.handle),
                 "run the model");
    if (request.timing)
      time(request, call);
    else
      submit(request, call);
    for (size_t i = 0; i < outputs.size(); ++i)
      download(request.outputs[i], outputs[i]);
    download(std::as_writable_bytes(std::span(&status, 1)), call.failedCheck);
  } catch (...) {
    // Queued copies must not outlive the caller's memory.
    driver.streamSynchronize(stream.handle);
    throw;
  }
  driver.check(driver.streamSynchronize(stream.handle), "run the model");
  return status;
}

std::unique_ptr<Device> sparse_opt::createGPUDevice(
    const std::filesystem::path &folder, const Manifest &manifest,
    std::span<const TensorView> parameters, bool emulate) {
  return std::make_unique<GPUDevice>(folder, manifest, parameters, emulate);
}
