//===- Device.h - Where compiled code runs ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_DEVICE_H
#define SPARSE_OPT_LIB_RUNTIME_DEVICE_H

#include "sparse-opt/Runtime/ABI.h"
#include "sparse-opt/Runtime/Model.h"

#include <cstddef>
#include <memory>

namespace sparse_opt {

/// A checked and planned call, with its tensors in host memory.
struct Request {
  abi::RunFunction function = nullptr;
  std::vector<int64_t> symbols;
  std::vector<const TensorView *> inputs;
  std::vector<std::span<std::byte>> outputs;
  int64_t workspaceBytes = 0;
  /// If not null, gets the time of each kernel.
  std::vector<LayerTime> *profile = nullptr;

  struct Timing {
    /// The position of an input to keep out of the cache.
    std::optional<size_t> coldInput;
    std::optional<double> microseconds;
  };
  /// If not null, a GPU repeats the kernels and times them.
  Timing *timing = nullptr;
};

/// The part of an execution context that depends on the device.
class Executor {
public:
  virtual ~Executor() = default;

  /// Fills the outputs, and returns the final value of `Call::failedCheck`.
  virtual int32_t execute(const Request &request) = 0;

  /// Gives this executor a copy of `value` as the parameter at `position`.
  virtual void setState(size_t position, const TensorView &value) = 0;
  /// The `size` bytes of a parameter that has been set, in host memory.
  virtual const void *getState(size_t position, int64_t size) = 0;
};

/// Holds a model's parameters and kernels. It outlives its executors.
class Device {
public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Executor> createExecutor(int numThreads) const = 0;
  virtual std::string getEmulatorCounts() const { return {}; }
};

/// Uses `parameters` in place, so their data must outlive the device.
std::unique_ptr<Device> createCPUDevice(std::span<const TensorView> parameters);

/// Copies the kernels in `folder`, and those `parameters` that are not state,
/// to the first GPU.
std::unique_ptr<Device> createGPUDevice(const std::filesystem::path &folder,
                                        const Manifest &manifest,
                                        std::span<const TensorView> parameters,
                                        bool emulate);

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_DEVICE_H
