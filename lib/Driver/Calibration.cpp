//===- Calibration.cpp - Runs a model to see its activations --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Calibration.h"

#include "Files.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Statistics.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
using sparse_opt::Manifest;
using sparse_opt::TensorMap;
using sparse_opt::TensorView;

/// The entry point that calibration data is for: the only one, or else `main`.
static func::FuncOp findEntryPoint(ModuleOp module) {
  auto entryPoints = getEntryPoints(module);
  for (func::FuncOp function : entryPoints)
    if (entryPoints.size() == 1 || function.getSymName() == "main")
      return function;
  throw Error("calibration needs a single entry point, or one called 'main'");
}

static std::string getOutputName(size_t observer) {
  return "asp.observed." + std::to_string(observer);
}

/// Leaves `module` one entry point, whose results are what its observers see.
static void returnObservations(ModuleOp module) {
  func::FuncOp function = findEntryPoint(module);
  for (func::FuncOp other : getEntryPoints(module))
    if (other != function)
      other.setPrivate();

  Operation *terminator = function.getBody().back().getTerminator();
  ImplicitLocOpBuilder builder(function.getLoc(), terminator);
  SmallVector<Value> results;
  SmallVector<DictionaryAttr> names;
  for (ObserveOp op : function.getOps<ObserveOp>()) {
    names.push_back(builder.getDictionaryAttr(builder.getNamedAttr(
        "asp.name", builder.getStringAttr(getOutputName(results.size())))));
    results.push_back(convertElements(builder,
                                      Access::getIdentity(op.getInput()),
                                      builder.getF32Type())
                          .tensor);
  }
  terminator->setOperands(results);
  function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  function.setAllResultAttrs(names);
}

static LogicalResult compileObservations(ModuleOp module,
                                         const std::filesystem::path &folder) {
  OwningOpRef<ModuleOp> copy = module.clone();
  returnObservations(*copy);
  auto entryPoints = describeEntryPoints(*copy);
  auto manager = PassManager::on<ModuleOp>(module.getContext(),
                                           PassManager::Nesting::Implicit);
  buildLowerToCPUPipeline(manager, {});
  if (failed(entryPoints) || failed(manager.run(*copy)))
    return failure();
  return writeModel(*copy, HostProcessor::getNative(),
                    {.target = "cpu", .entryPoints = std::move(*entryPoints)},
                    folder);
}

/// Calls `run` on each batch of `file`: one sample, unless the model fixes
/// more.
static void forEachBatch(const std::filesystem::path &path,
                         const Manifest::EntryPoint &entryPoint,
                         function_ref<void(const TensorMap &)> run) {
  sparse_opt::SafetensorsFile file(path);
  TensorMap batch;
  std::optional<int64_t> numSamples;
  int64_t batchSize = 1;
  for (const auto &input : entryPoint.inputs) {
    auto found = file.getTensors().find(input.name);
    if (found == file.getTensors().end())
      throw Error(path, " lacks the model's input '", input.name, "'");
    const TensorView &tensor = batch[input.name] = found->second;
    if (tensor.shape.empty() || input.dims.empty())
      continue;
    if (numSamples && numSamples != tensor.shape.front())
      throw Error("the inputs in ", path, " differ in their number of samples");
    numSamples = tensor.shape.front();
    if (const auto *size = std::get_if<int64_t>(&input.dims.front()))
      batchSize = std::max(batchSize, *size);
  }
  if (!numSamples)
    return run(batch);
  if (*numSamples < batchSize)
    throw Error(path, " has ", *numSamples, " samples, but the model takes ",
                batchSize, " at a time");

  for (int64_t next = 0; next < *numSamples; next += batchSize) {
    // A last, short batch is filled up with earlier samples.
    int64_t first = std::min(next, *numSamples - batchSize);
    for (auto &[name, view] : batch) {
      const TensorView &all = file.getTensors().at(name);
      if (all.shape.empty() || all.shape.front() != numSamples)
        continue;
      view.shape.front() = batchSize;
      view.data = static_cast<const char *>(all.data) +
                  all.getByteSize() / *numSamples * first;
    }
    run(batch);
  }
}

LogicalResult
asp::streamObservations(ModuleOp module, ArrayRef<std::string> files,
                        function_ref<void(const Observation &)> visit) {
  auto observers = llvm::to_vector(findEntryPoint(module).getOps<ObserveOp>());
  if (observers.empty())
    return success();

  SmallString<128> folder;
  if (std::error_code error =
          llvm::sys::fs::createUniqueDirectory("sparse-calibration", folder))
    throw Error("cannot create a temporary folder: ", error.message());
  llvm::scope_exit cleanUp(
      [&] { (void)llvm::sys::fs::remove_directories(folder); });
  if (failed(compileObservations(module, std::string(folder))))
    return failure();

  sparse_opt::Model model(folder.c_str());
  sparse_opt::ExecutionContext context(model);
  sparse_opt::Results results;
  for (const std::string &file : files)
    forEachBatch(file, model.getManifest().entryPoints.front(),
                 [&](const TensorMap &batch) {
                   try {
                     context.run(batch, results);
                   } catch (const Error &error) {
                     throw Error("cannot calibrate on ",
                                 std::filesystem::path(file), ": ",
                                 error.what());
                   }
                   for (auto [index, observer] : llvm::enumerate(observers)) {
                     const TensorView &seen =
                         results.getTensors().at(getOutputName(index));
                     visit({observer,
                            seen.shape,
                            {static_cast<const float *>(seen.data),
                             seen.getByteSize() / sizeof(float)}});
                   }
                 });
  return success();
}

LogicalResult asp::collectStatistics(ModuleOp module,
                                     ArrayRef<std::string> files) {
  DenseMap<ObserveOp,
           std::pair<sparse_opt::MagnitudeObserver, sparse_opt::Histogram>>
      states;
  if (failed(streamObservations(module, files, [&](const Observation &seen) {
        ObserveOp observer = seen.observer;
        auto &[channels, histogram] = states[observer];
        channels.observe(seen.values, sparse_opt::ScaleLayout::perAxis(
                                          seen.shape, observer.getAxis()));
        histogram.observe(seen.values);
      })))
    return failure();
  for (auto &[observer, state] : states)
    if (auto &[channels, histogram] = state; channels.hasSeenData())
      Statistics{channels.getMaxima(), channels.getMeans(), histogram}.attachTo(
          observer);
  return success();
}
