//===- Model.cpp - Loads and runs a compiled model ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Model.h"

#include "CPUFeatures.h"
#include "Device.h"
#include "Inputs.h"
#include "SharedLibrary.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Interface.h"
#include "sparse-opt/Runtime/Interrupt.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include <algorithm>
#include <sys/stat.h>

using namespace sparse_opt;
namespace fs = std::filesystem;

//===----------------------------------------------------------------------===//
// Model
//===----------------------------------------------------------------------===//

static SharedLibrary loadLibrary(const fs::path &folder,
                                 const Manifest &manifest) {
  requireCPUFeatures(manifest.cpuFeatures);

  // `dlopen` answers a path that it has seen with the library that was there
  // at the time, which is stale once the model has been compiled again. So the
  // path spells out the file's inode number, in steps that lead nowhere.
  struct stat status = {};
  stat((folder / kLibraryFile).c_str(), &status);
  std::string path = fs::absolute(folder) / "";
  for (ino_t bits = status.st_ino; bits; bits /= 2)
    path += bits % 2 ? "./" : "/";
  return SharedLibrary(path + kLibraryFile);
}

struct Model::Impl {
  struct Functions {
    abi::PlanFunction plan;
    abi::RunFunction run;
  };

  Impl(const fs::path &folder, ModelOptions options);

  size_t findEntryPoint(std::string_view name) const;
  /// The position of a mutable parameter in `parameters`.
  size_t findState(std::string_view name) const;
  /// Throws the message of the check that compiled code reports, if any.
  void reportCheck(int32_t status) const;

  Manifest manifest;
  SharedLibrary library;
  SafetensorsFile weights;
  std::vector<TensorView> parameters;
  /// In the order of the manifest's entry points.
  std::vector<Functions> functions;
  std::unique_ptr<Device> device;
};

Model::Impl::Impl(const fs::path &folder, ModelOptions options)
    : manifest(readManifest(folder)), library(loadLibrary(folder, manifest)),
      weights(folder / kWeightsFile) {
  for (const Manifest::EntryPoint &entryPoint : manifest.entryPoints) {
    Functions &entry = functions.emplace_back();
    library.lookUp(abi::kPlanPrefix + entryPoint.name, entry.plan);
    library.lookUp(abi::kRunPrefix + entryPoint.name, entry.run);
  }

  for (const std::string &name : manifest.parameters) {
    auto found = weights.getTensors().find(name);
    if (found == weights.getTensors().end())
      throw Error(folder / kWeightsFile, " lacks the parameter '", name, "'");
    parameters.push_back(found->second);
  }

  const auto *interface =
      static_cast<const uint64_t *>(library.find(kInterfaceSymbol));
  if (interface && *interface != hashInterface(manifest, parameters))
    throw Error(folder, " is damaged: its manifest and weights are not those ",
                "that ", kLibraryFile, " was compiled for");

  if (manifest.targetsGPU())
    device = createGPUDevice(folder, manifest, parameters, options.emulate);
  else if (options.emulate)
    throw Error("--emulate runs GPU code, but ", folder,
                " was compiled for the CPU");
  else
    device = createCPUDevice(parameters);
}

size_t Model::Impl::findEntryPoint(std::string_view name) const {
  const std::vector<Manifest::EntryPoint> &all = manifest.entryPoints;
  if (name.empty())
    name = all.size() == 1 ? std::string_view(all.front().name) : "main";
  auto found = std::ranges::find(all, name, &Manifest::EntryPoint::name);
  if (found == all.end())
    throw Error("unknown entry point '", name, "'; the model has ",
                listNames(all));
  return found - all.begin();
}

size_t Model::Impl::findState(std::string_view name) const {
  auto found = std::ranges::find(manifest.parameters, name);
  if (found == manifest.parameters.end() ||
      !std::ranges::count(manifest.state, name))
    throw Error("the model has no mutable parameter '", name, "'");
  return found - manifest.parameters.begin();
}

void Model::Impl::reportCheck(int32_t status) const {
  if (status == 0)
    return;
  if (status < 0 || status > std::ssize(manifest.checks))
    throw Error("the model failed check ", status, ", which has no message");
  throw Error("the model cannot run on these inputs: ",
              manifest.checks[status - 1]);
}

Model::Model(const fs::path &folder, ModelOptions options)
    : impl(std::make_shared<Impl>(folder, options)) {}

const Manifest &Model::getManifest() const { return impl->manifest; }

const Manifest::EntryPoint &Model::getEntryPoint(std::string_view name) const {
  return impl->manifest.entryPoints[impl->findEntryPoint(name)];
}

std::string Model::getEmulatorCounts() const {
  return impl->device->getEmulatorCounts();
}

//===----------------------------------------------------------------------===//
// ExecutionContext
//===----------------------------------------------------------------------===//

struct ExecutionContext::Impl {
  /// Sizes the workspace, and sizes and allocates the outputs.
  void plan(abi::PlanFunction function,
            std::span<const Manifest::Output> outputs, Results &results);

  std::shared_ptr<const Model::Impl> model;
  std::unique_ptr<Executor> executor;
  /// These two are here only to keep their memory between calls.
  Request request;
  std::vector<int64_t> sizes;
};

void ExecutionContext::Impl::plan(abi::PlanFunction function,
                                  std::span<const Manifest::Output> outputs,
                                  Results &results) {
  sizes.resize(1);
  for (const Manifest::Output &output : outputs)
    sizes.resize(sizes.size() + output.rank);
  model->reportCheck(function(request.symbols.data(), sizes.data()));
  if (std::ranges::min(sizes) < 0)
    throw Error("the shapes of these inputs are out of the model's range: a "
                "size overflows or is negative");
  request.workspaceBytes = sizes.front();

  std::erase_if(results.tensors, [&](const auto &entry) {
    return !std::ranges::count(outputs, entry.first, &Manifest::Output::name);
  });
  results.buffers.resize(outputs.size());
  request.outputs.clear();
  auto nextDim = sizes.begin() + 1;
  for (const Manifest::Output &output : outputs) {
    TensorView &tensor = results.tensors[output.name];
    tensor.dtype = output.dtype;
    tensor.shape.assign(nextDim, nextDim + output.rank);
    nextDim += output.rank;
    int64_t size = tensor.getByteSize();
    void *data = results.buffers[request.outputs.size()].reserve(size);
    tensor.data = data;
    request.outputs.emplace_back(static_cast<std::byte *>(data), size);
  }
}

ExecutionContext::ExecutionContext(const Model &model, int numThreads)
    : impl(std::make_unique<Impl>()) {
  if (numThreads < 0 || numThreads > kMaxThreads)
    throw Error("cannot use ", numThreads, " threads; the limit is ",
                kMaxThreads);
  impl->model = model.impl;
  impl->executor = model.impl->device->createExecutor(numThreads);
  for (const std::string &name : model.getManifest().state) {
    const TensorView &initial =
        model.impl->parameters[model.impl->findState(name)];
    setState(name, initial);
    model.impl->weights.evict(initial);
  }
}

TensorView ExecutionContext::getState(std::string_view name) {
  size_t position = impl->model->findState(name);
  TensorView value = impl->model->parameters[position];
  value.data = impl->executor->getState(position, value.getByteSize());
  return value;
}

void ExecutionContext::setState(std::string_view name,
                                const TensorView &value) {
  size_t position = impl->model->findState(name);
  const TensorView &initial = impl->model->parameters[position];
  if (value.dtype != initial.dtype || value.shape != initial.shape)
    throw Error("'", name, "' is ", getName(value.dtype), " ",
                formatShape(value.shape), ", but the model has ",
                getName(initial.dtype), " ", formatShape(initial.shape));
  impl->executor->setState(position, value);
}

ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::run(const TensorMap &inputs, Results &results,
                           std::string_view entryPoint) {
  for (const auto &[name, tensor] : inputs)
    for (const HostBuffer &buffer : results.buffers)
      if (buffer.contains(tensor.data))
        throw Error("input '", name,
                    "' lies in the results that this call would overwrite");

  const Model::Impl &model = *impl->model;
  size_t position = model.findEntryPoint(entryPoint);
  const Manifest::EntryPoint &signature = model.manifest.entryPoints[position];
  bindInputs(signature, inputs, impl->request);
  impl->plan(model.functions[position].plan, signature.outputs, results);
  impl->request.function = model.functions[position].run;
  int32_t status = impl->executor->execute(impl->request);
  throwIfInterrupted();
  model.reportCheck(status);
}

namespace {
/// Makes a pointer point to `target` for as long as this lives.
template <typename T>
struct ScopedPointer {
  ScopedPointer(T *&pointer, T &target) : pointer(pointer) {
    pointer = &target;
  }
  ~ScopedPointer() { pointer = nullptr; }
  T *&pointer;
};
} // namespace

std::vector<LayerTime> ExecutionContext::profile(const TensorMap &inputs,
                                                 Results &results,
                                                 std::string_view entryPoint) {
  if (impl->model->manifest.targetsGPU())
    throw Error("only a model for the CPU can be profiled; on a GPU, use "
                "Nsight Systems");
  std::vector<LayerTime> times;
  ScopedPointer profiling(impl->request.profile, times);
  run(inputs, results, entryPoint);
  return times;
}

std::optional<double>
ExecutionContext::timeKernels(const TensorMap &inputs, Results &results,
                              std::string_view entryPoint,
                              std::string_view coldInput) {
  const Manifest &manifest = impl->model->manifest;
  if (!manifest.targetsGPU() || !manifest.state.empty())
    throw Error("only the kernels of a GPU model without state can be timed");
  Request::Timing timing;
  if (!coldInput.empty()) {
    const std::vector<Manifest::Input> &all =
        manifest.entryPoints[impl->model->findEntryPoint(entryPoint)].inputs;
    auto found = std::ranges::find(all, coldInput, &Manifest::Input::name);
    if (found == all.end())
      throw Error("the model has no input '", coldInput, "'");
    timing.coldInput = found - all.begin();
  }
  ScopedPointer timed(impl->request.timing, timing);
  run(inputs, results, entryPoint);
  return timing.microseconds;
}
