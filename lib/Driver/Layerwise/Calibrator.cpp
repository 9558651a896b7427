//===- Calibrator.cpp - Compresses a model with its calibration data ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Calibrator.h"

#include "../StageRunner.h"
#include "WeightSolver.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/SpQR.h"
#include "sparse-opt/Runtime/Error.h"

using namespace mlir;
using namespace mlir::asp;

std::string asp::getPruningMethod(const CompileOptions &options) {
  return options.method.value_or(
      options.calibration.empty() ? PrunePassOptions().method : kADMM.str());
}

bool asp::isCalibratedMethod(StringRef method) {
  return llvm::is_contained({kADMM, kSparseGPT, kWanda}, method);
}

bool asp::shouldPermute(const CompileOptions &options) {
  return options.prune &&
         options.permute.value_or(
             getPruningMethod(options) == kADMM ? "on" : "off") == "on";
}

void asp::buildPermuting(OpPassManager &manager,
                         const CompileOptions &options) {
  PermuteChannelsPassOptions permuting;
  permuting.pattern = *options.prune;
  llvm::append_range(permuting.exclude, options.exclude);
  manager.addPass(createPermuteChannelsPass(permuting));
}

QuantizeSpQRPassOptions asp::getSpQROptions(const CompileOptions &options) {
  return {llvm::to_vector(options.exclude),
          llvm::to_vector(options.quantizeRules),
          options.spqrOutliers.value_or(QuantizeSpQRPassOptions().outliers)};
}

Calibrator::Calibrator(ModuleOp module, const CompileOptions &options,
                       raw_ostream &progress)
    : module(module), options(options), progress(progress),
      method(options.prune ? getPruningMethod(options) : ""),
      samples(findSampledEntryPoint(module), options.calibration) {
  if (options.calibrationSamples)
    samples = samples.thin(*options.calibrationSamples);
}

LogicalResult Calibrator::chooseWeights() {
  if (options.quantize == "spqr") {
    FailureOr<SmallVector<Weight>> weights =
        chooseSpQRWeights(module, getSpQROptions(options));
    if (succeeded(weights))
      for (const Weight &weight : *weights)
        encoded[weight.param] = weight;
    return weights;
  }

  if (options.prune) {

    pattern = parseGroupedPattern(module.getLoc(), *options.prune,
                                  /*isTransposable=*/false);
    if (!pattern)
      return failure();
    FailureOr<SmallVector<Weight>> weights =
        findPrunableWeights(module, pattern, options.exclude);
    if (failed(weights))
      return failure();
    pruned = std::move(*weights);
    // What an earlier run has pruned is left as it is.
    llvm::erase_if(pruned, std::mem_fn(&Weight::isSparse));
  }

  // Alone, rounding to eight bits loses too little to be worth the time.
  if (options.quantize && (options.prune ? isCalibratedMethod(method)
                                         : options.quantize == "int4")) {
    FailureOr<WeightGrids> planned =
        planWeightGrids(module, *options.quantize, options.quantizeRules);
    if (failed(planned))
      return failure();
    grids = std::move(*planned);
  }
  return success();
}

/// Tells `--asp-permute-channels` how much each channel matters.
LogicalResult Calibrator::findInputNorms() {
  // The norms only rank the channels, which takes few samples.
  constexpr int64_t kEnoughSamples = 16;
  return layerwise->compress(
      samples.thin(kEnoughSamples), {StatisticsLevel::Columns},
      [&](const InputStatistics &input, MutableArrayRef<LayerProblem> layers) {
        for (LayerProblem &layer : layers) {
          MaskedMatmulOp product = layer.view->getProduct();
          std::vector<float> norms(
              product.getWeight().getType().getDimSize(*getGroupAxis(product)));
          size_t period = llvm::alignTo(norms.size(), pattern.getGroupSize());
          for (auto [column, energy] : llvm::enumerate(input.energies))
            if (column % period < norms.size())
              norms[column % period] += energy;
          for (float &norm : norms)
            norm = std::sqrt(norm / static_cast<float>(input.numTokens));
          layer.param->setAttr(
              kInputNormsAttr,
              DenseF32ArrayAttr::get(module.getContext(), norms));
        }
        return success();
      });
}

LogicalResult Calibrator::encode() {
  double share = getSpQROptions(options).outliers;
  return layerwise->compress(
      samples,
      {StatisticsLevel::Drift, heldOut ? &*heldOut : nullptr,
       /*findsSensitivities=*/false, &progress},
      [&](const InputStatistics &input, MutableArrayRef<LayerProblem> layers) {
        sparse_opt::ErrorFeedback feedback(
            input.hessian, {.order = getActivationOrder(input.hessian),
                            .clearDeadInputs = false});
        sparse_opt::MaskSearch search(input.hessian, input.numTokens);
        for (LayerProblem &layer : layers) {
          if (layer.drift.rows != 0)
            search.correct(layer.target, std::move(layer.drift));
          auto quantize = [&](const sparse_opt::Matrix &) {
            return sparse_opt::spqr::quantize(layer.target, feedback, share);
          };
          layerwise->findings[layer.param.getSymName()].damping =
              feedback.getDamping();
          if (failed(encodeSpQR(encoded.at(layer.param), quantize)))
            return failure();
        }
        return success();
      });
}

LogicalResult Calibrator::compress(bool findsSensitivities) {
  if (!encoded.empty())
    return encode();
  WeightSolver solver(method, pattern, pruned, grids, layerwise->findings);
  return layerwise->compress(
      samples,
      {solver.getLevel(), heldOut ? &*heldOut : nullptr, findsSensitivities,
       &progress},
      [&](const InputStatistics &input, MutableArrayRef<LayerProblem> layers) {
        solver.solve(input, layers);
        return success();
      });
}

LogicalResult Calibrator::run(StageRunner &stages, Goal goal) {
  if (goal != Goal::Measure && failed(chooseWeights()))
    return failure();
  SymbolTableCollection symbols;
  SmallVector<Weight> weights = collectWeights(module, symbols);
  auto prunedParams = llvm::map_to_vector(pruned, std::mem_fn(&Weight::param));
  DenseSet<ParamOp> chosen(llvm::from_range, prunedParams);
  llvm::erase_if(weights, [&](const Weight &weight) {
    return !chosen.contains(weight.param) && !grids.contains(weight.param) &&
           !encoded.contains(weight.param);
  });

  func::FuncOp function = findSampledEntryPoint(module);
  if (!options.heldOut.empty())
    heldOut.emplace(function, options.heldOut);
  else if (!weights.empty() || options.maxError)
    heldOut = samples.holdOut();
  if (heldOut && heldOut->getNumSamples() == 0)
    heldOut.reset();
  if (options.maxError && !heldOut)
    throw sparse_opt::Error("--max-error needs samples to measure on: give "
                            "--held-out, or at least 8 for calibration");
  if (weights.empty() && !heldOut)
    return success();

  FailureOr<Layerwise> planned = Layerwise::create(
      function, weights, pattern ? pattern.getGroupSize() : 1);
  if (failed(planned))
    return failure();
  layerwise.emplace(std::move(*planned));

  if (!pruned.empty() && shouldPermute(options) &&
      (failed(stages.runStep("weighed",
                             "The model with the norms of its layers' inputs.",
                             [&] { return findInputNorms(); })) ||
       failed(stages.run("permuted", [&](OpPassManager &manager) {
         buildPermuting(manager, options);
       }))))
    return failure();
  return stages.runStep(
      "compressed", "The model with the weights that calibration found.",
      [&] { return compress(goal == Goal::CompressAndRank); });
}

void Calibrator::complete(Report &report,
                          const sparse_opt::Model *model) const {
  if (!layerwise)
    return;
  for (Report::Layer &layer : report.layers)
    if (auto found = layerwise->findings.find(layer.name);
        found != layerwise->findings.end())
      layer.calibration = found->second;
  if (!measuresOutputs())
    return;
  report.numHeldOut = heldOut->getNumSamples();
  report.outputs = layerwise->reference->compare(*model);
}
