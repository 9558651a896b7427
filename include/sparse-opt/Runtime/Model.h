//===- Model.h - Loads and runs a compiled model ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
//     Model model("minilm");
//     ExecutionContext context(model);
//     Results results;
//     context.run(inputs, results);
//     const TensorView &states = results.getTensors().at("last_hidden_state");
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_MODEL_H
#define SPARSE_OPT_RUNTIME_MODEL_H

#include "sparse-opt/Runtime/HostBuffer.h"
#include "sparse-opt/Runtime/Manifest.h"

#include <memory>
#include <optional>

namespace sparse_opt {

struct ModelOptions {
  /// Runs a model that was compiled for a GPU on the PTX emulator.
  bool emulate = false;
};

/// Throws `Error`, with the reason, unless there is a CUDA GPU to run on.
void requireGPU();

/// A loaded model. It is immutable, so threads may share it.
class Model {
public:
  /// Throws `Error` if the model is damaged or this machine cannot run it.
  explicit Model(const std::filesystem::path &folder,
                 ModelOptions options = {});

  const Manifest &getManifest() const;
  /// The entry point that `ExecutionContext::run` takes for this name. Throws
  /// `Error` if there is none.
  const Manifest::EntryPoint &getEntryPoint(std::string_view name = {}) const;

  /// What the emulator has counted in this process; empty without it.
  std::string getEmulatorCounts() const;

private:
  friend class ExecutionContext;
  struct Impl;
  std::shared_ptr<const Impl> impl;
};

/// Owns the outputs of a call. Passing it to another call reuses its memory.
class Results {
public:
  /// Meaningful only after a call that succeeded.
  const TensorMap &getTensors() const { return tensors; }

private:
  friend class ExecutionContext;
  std::vector<HostBuffer> buffers;
  TensorMap tensors;
};

/// How long one kernel of a call took. The names live as long as the model.
struct LayerTime {
  std::string_view layer, kernel;
  double milliseconds = 0;
};

/// What one caller needs to run a model: a workspace, threads or a stream, and
/// a copy of the mutable parameters, its state. A call allocates nothing unless
/// it needs more room than all before it.
class ExecutionContext {
public:
  static constexpr int kMaxThreads = 1024;

  /// `numThreads` includes the caller's. Zero means one for each processor that
  /// the process may use. The context keeps the model alive.
  explicit ExecutionContext(const Model &model, int numThreads = 0);
  ~ExecutionContext();

  /// Runs the named entry point; without a name, the only one or else "main".
  /// Throws `Error` for unfit inputs, after which the context is still usable.
  void run(const TensorMap &inputs, Results &results,
           std::string_view entryPoint = {});

  /// Like `run`, and gives the time of each kernel, in order. Throws `Error`
  /// for a model that was compiled for a GPU.
  std::vector<LayerTime> profile(const TensorMap &inputs, Results &results,
                                 std::string_view entryPoint = {});

  /// Like `run`, for a GPU model without state, but repeats the kernels in a
  /// CUDA graph and gives their time in microseconds: none under emulation.
  /// Each repetition reads the input `coldInput`, if one is named, from another
  /// copy, so that it is not in the cache.
  std::optional<double> timeKernels(const TensorMap &inputs, Results &results,
                                    std::string_view entryPoint = {},
                                    std::string_view coldInput = {});

  /// The current value of a parameter in `Manifest::state`. The view is valid
  /// until the next `run`, or `setState` of that parameter. A call whose
  /// kernels fail a check may have changed the state. Throws `Error` for
  /// another name.
  TensorView getState(std::string_view name);
  /// Throws `Error` unless `value` has the parameter's type and shape.
  void setState(std::string_view name, const TensorView &value);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_MODEL_H
