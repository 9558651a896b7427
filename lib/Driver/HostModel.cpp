//===- HostModel.cpp - Models that the driver runs itself -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HostModel.h"

#include "Files.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;

func::FuncOp asp::findSampledEntryPoint(ModuleOp module) {
  auto entryPoints = getEntryPoints(module);
  for (func::FuncOp function : entryPoints)
    if (entryPoints.size() == 1 || function.getSymName() == "main")
      return function;
  throw Error("calibration needs a single entry point, or one called 'main'");
}

FailureOr<sparse_opt::Model> asp::compileForHost(ModuleOp module,
                                                 StringRef precision) {
  auto entryPoints = describeEntryPoints(module);
  auto manager = PassManager::on<ModuleOp>(module.getContext(),
                                           PassManager::Nesting::Implicit);
  LowerToCPUOptions options;
  options.precision = precision.str();
  buildLowerToCPUPipeline(manager, options);
  // A loaded model outlives its files.
  ScratchFolder folder;
  if (failed(entryPoints) || failed(manager.run(module)) ||
      failed(
          writeModel(module, HostProcessor::getNative(),
                     {.target = "cpu", .entryPoints = std::move(*entryPoints)},
                     folder.getPath())))
    return failure();
  return sparse_opt::Model(folder.getPath());
}
