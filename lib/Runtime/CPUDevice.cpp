//===- CPUDevice.cpp - Runs a model on the CPU ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Device.h"
#include "ThreadPool.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/HostBuffer.h"
#include "sparse-opt/Runtime/Interrupt.h"

#include <chrono>
#include <cstring>

using namespace sparse_opt;

static bool isAligned(const void *pointer, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

namespace {

class CPUExecutor final : public Executor {
public:
  CPUExecutor(const std::vector<const void *> &parameters, int numThreads)
      : parameters(parameters),
        pool(numThreads ? numThreads : ThreadPool::getDefaultNumThreads()) {}

  int32_t execute(const Request &request) override {
    inputs.clear();
    for (const TensorView *input : request.inputs)
      inputs.push_back(getAlignedData(*input, inputs.size()));
    outputs.clear();
    for (std::span<std::byte> output : request.outputs)
      outputs.push_back(output.data());

    int32_t failedCheck = 0;
    abi::Call call{.symbols = request.symbols.data(),
                   .inputs = inputs.data(),
                   .outputs = outputs.data(),
                   .parameters = parameters.data(),
                   .workspace = workspace.reserve(request.workspaceBytes),
                   .failedCheck = &failedCheck,
                   .numThreads = pool.getNumThreads(),
                   .parallelFor = parallelFor,
                   .context = this,
                   .beginLayer = request.profile ? beginLayer : nullptr};
    profile = request.profile;
    request.function(&call);
    if (profile)
      endLayer();
    return failedCheck;
  }

  void setState(size_t position, const TensorView &value) override {
    int64_t size = value.getByteSize();
    void *data = state[position].reserve(size);
    parameters[position] = size ? std::memmove(data, value.data, size) : data;
  }

  const void *getState(size_t position, int64_t) override {
    return parameters[position];
  }

private:
  using Clock = std::chrono::steady_clock;

  static void parallelFor(const abi::Call *call, abi::Task task,
                          const int64_t *arguments, int64_t count) {
    // Nothing can be thrown through compiled code, so it runs out idly.
    if (isInterrupted())
      return;
    static_cast<CPUExecutor *>(call->context)
        ->pool.parallelFor(task, arguments, count);
  }

  static void beginLayer(const abi::Call *call, const char *layer,
                         const char *kernel) {
    auto &self = *static_cast<CPUExecutor *>(call->context);
    self.endLayer();
    self.profile->push_back({layer, kernel});
    self.layerStart = Clock::now();
  }

  void endLayer() {
    if (!profile->empty())
      profile->back().milliseconds =
          std::chrono::duration<double, std::milli>(Clock::now() - layerStart)
              .count();
  }

  /// A tensor straight from a file may start anywhere.
  const void *getAlignedData(const TensorView &input, size_t position) {
    if (isAligned(input.data, getByteWidth(input.dtype)))
      return input.data;
    if (alignedCopies.size() <= position)
      alignedCopies.resize(position + 1);
    int64_t size = input.getByteSize();
    return std::memcpy(alignedCopies[position].reserve(size), input.data, size);
  }

  std::vector<const void *> parameters;
  std::map<size_t, HostBuffer> state;
  std::vector<const void *> inputs;
  std::vector<void *> outputs;
  std::vector<HostBuffer> alignedCopies;
  HostBuffer workspace;
  ThreadPool pool;
  std::vector<LayerTime> *profile = nullptr;
  Clock::time_point layerStart;
};

class CPUDevice final : public Device {
public:
  explicit CPUDevice(std::span<const TensorView> tensors) {
    for (const TensorView &tensor : tensors) {
      if (!isAligned(tensor.data, abi::kBufferAlignment))
        throw Error("the tensors of ", kWeightsFile, " are not aligned to ",
                    abi::kBufferAlignment, " bytes");
      parameters.push_back(tensor.data);
    }
  }

  std::unique_ptr<Executor> createExecutor(int numThreads) const override {
    return std::make_unique<CPUExecutor>(parameters, numThreads);
  }

private:
  std::vector<const void *> parameters;
};

} // namespace

std::unique_ptr<Device>
sparse_opt::createCPUDevice(std::span<const TensorView> parameters) {
  return std::make_unique<CPUDevice>(parameters);
}
