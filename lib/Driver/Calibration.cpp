//===- Calibration.cpp - Runs a model to see its activations --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Calibration.h"

#include "Floats.h"
#include "HostModel.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Statistics.h"

using namespace mlir;
using namespace mlir::asp;

static std::string getOutputName(size_t observer) {
  return "asp.observed." + std::to_string(observer);
}

/// Leaves `module` one entry point, whose results are what its observers see.
static void returnObservations(ModuleOp module) {
  func::FuncOp function = findSampledEntryPoint(module);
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

LogicalResult asp::collectStatistics(ModuleOp module, const Samples &samples) {
  auto observers =
      llvm::to_vector(findSampledEntryPoint(module).getOps<ObserveOp>());
  if (observers.empty())
    return success();
  OwningOpRef<ModuleOp> copy = module.clone();
  returnObservations(*copy);
  FailureOr<sparse_opt::Model> model = compileForHost(*copy);
  if (failed(model))
    return failure();

  std::vector<sparse_opt::MagnitudeObserver> channels(observers.size());
  std::vector<sparse_opt::Histogram> histograms(observers.size());
  sparse_opt::ExecutionContext context(*model);
  sparse_opt::Results results;
  std::vector<float> storage;
  // The inputs of all layers are held at once.
  Samples singly = samples.unbatch();
  for (size_t batch : llvm::seq(singly.getNumBatches())) {
    singly.run(context, batch, singly.getInputNames(), results);
    for (auto [index, observer] : llvm::enumerate(observers)) {
      const sparse_opt::TensorView &seen =
          results.getTensors().at(getOutputName(index));
      std::span<const float> values = asFloats(seen, storage);
      channels[index].observe(values, sparse_opt::ScaleLayout::perAxis(
                                          seen.shape, observer.getAxis()));
      histograms[index].observe(values);
    }
  }
  for (auto [observer, seen, histogram] :
       llvm::zip_equal(observers, channels, histograms))
    if (seen.hasSeenData())
      Statistics{seen.getMaxima(), seen.getMeans(), histogram}.attachTo(
          observer);
  return success();
}
