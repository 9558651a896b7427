//===- WeightSolver.cpp - Prunes and rounds the weights of one input ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightSolver.h"

#include "Calibrator.h"
#include "sparse-opt/Compression/Observers.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::ErrorFeedback;
using sparse_opt::Matrix;

class WeightSolver::Shared {
public:
  Shared(const InputStatistics &input, ArrayRef<LayerProblem> layers)
      : input(input), layers(layers) {}

  const sparse_opt::MaskSearch &getSearch() {
    return search ? *search : search.emplace(input.hessian, input.numTokens);
  }
  /// As SparseGPT has it.
  const ErrorFeedback &getPruning() {
    return pruning ? *pruning : pruning.emplace(input.hessian);
  }
  /// The inputs that matter most come first, while most columns are still free.
  const ErrorFeedback &getRounding() {
    return rounding ? *rounding
                    : rounding.emplace(
                          input.hessian,
                          sparse_opt::FeedbackOptions{
                              .order = getActivationOrder(input.hessian),
                              .clearDeadInputs = false});
  }
  /// One for each channel, which in a smoothed layer is a column.
  ArrayRef<float> getSmoothingFactors();

  const InputStatistics &input;

private:
  ArrayRef<LayerProblem> layers;
  std::optional<sparse_opt::MaskSearch> search;
  std::optional<ErrorFeedback> pruning, rounding;
  std::vector<float> factors;
};

ArrayRef<float> WeightSolver::Shared::getSmoothingFactors() {
  if (!factors.empty())
    return factors;
  const LayerView &view = *layers.front().view;
  int64_t size = view.getNumColumns() - view.getNumPaddingColumns();
  sparse_opt::MagnitudeObserver weights;
  for (const LayerProblem &layer : layers)
    weights.observe(
        std::span(layer.target.values).first(size * layer.target.rows),
        sparse_opt::ScaleLayout::perAxis(std::array{size, layer.target.rows},
                                         0));
  return factors = sparse_opt::getSmoothingFactors(
             std::span(input.maxima).first(size), weights.getMaxima(),
             QuantizePassOptions().smoothing);
}

WeightSolver::WeightSolver(StringRef method, PatternAttr pattern,
                           ArrayRef<Weight> pruned, const WeightGrids &grids,
                           LayerFindings &findings)
    : method(method), pattern(pattern), grids(grids), findings(findings) {
  for (const Weight &weight : pruned)
    this->pruned[weight.param] = &weight;
}

StatisticsLevel WeightSolver::getLevel() const {
  if (method == kADMM)
    return StatisticsLevel::Drift;
  return method == kSparseGPT || !grids.empty() ? StatisticsLevel::Hessian
                                                : StatisticsLevel::Columns;
}

sparse_opt::RoundingGrid WeightSolver::chooseGrid(const LayerProblem &layer,
                                                  Matrix weight,
                                                  Shared &shared) {
  ParamOp param = layer.param;
  const WeightGrid &grid = grids.find(param)->second;
  ArrayRef<float> factors;
  if (grid.isSmoothed) {
    factors = shared.getSmoothingFactors();
    param->setAttr(kSmoothingFactorsAttr,
                   DenseF32ArrayAttr::get(param.getContext(), factors));
  }
  for (int64_t j : llvm::seq(std::ssize(factors)))
    for (float &value : weight.column(j))
      value *= factors[j];

  std::vector<float> scales = findLeastErrorBounds(
      layer.view->toElements(weight), grid.layout, grid.range);
  param->setAttr(kWeightBoundsAttr,
                 DenseF32ArrayAttr::get(param.getContext(), scales));
  for (float &scale : scales)
    scale = getScale(scale, grid.range);
  Matrix steps = layer.view->toMatrix(broadcast(scales, grid.layout));
  for (int64_t j : llvm::seq(std::ssize(factors)))
    for (float &step : steps.column(j))
      step /= factors[j];
  // Padding has no scale.
  llvm::replace(steps.values, 0.0f, 1.0f);
  return {std::move(steps), grid.range};
}

/// `--asp-prune` finds the same mask again. Pruning here lets later layers, and
/// the report, see the effect.
void WeightSolver::pruneByMagnitude(const Weight &weight) {
  ParamOp param = weight.param;
  SmallVector<char> storage;
  std::vector<uint8_t> mask(param.getTensorType().getNumElements());
  sparse_opt::WeightView view =
      weight.getView(getBytes(param.getValue(), storage));
  PruningRegistry registry;
  registry.getMethod(method, param.getLoc())
      ->computeMask(view, {pattern.getKept(), pattern.getGroupSize()}, mask);
  param.setValueAttr(createBlob(param.getTensorType(), param.getSymName(),
                                [&](MutableArrayRef<char> bytes) {
                                  view.applyMask(mask, std::as_writable_bytes(
                                                           std::span(bytes)));
                                }));
}

void WeightSolver::solve(LayerProblem &layer, Shared &shared) {
  ParamOp param = layer.param;
  bool prunes = pruned.contains(param), rounds = grids.contains(param);
  if (prunes && !isCalibratedMethod(method))
    return pruneByMagnitude(*pruned.at(param));

  // Zeros that a weight came with may be a pattern, so they stay.
  std::optional<Matrix> mask;
  if (!prunes) {
    mask = layer.target;
    for (float &entry : mask->values)
      entry = entry != 0 ? 1 : 0;
  } else if (layer.drift.rows != 0) {
    shared.getSearch().correct(layer.target, std::move(layer.drift));
  }

  Matrix weight = layer.target;
  float &damping = findings[param.getSymName()].damping;
  sparse_opt::GroupPattern groups = {};
  if (prunes) {
    groups = {pattern.getKept(), pattern.getGroupSize()};
    param.setPatternAttr(pattern);
    param.setMethod(method);
  }
  if (prunes && method == kSparseGPT) {
    std::optional<sparse_opt::RoundingGrid> grid;
    if (std::exchange(rounds, false))
      grid = chooseGrid(layer, weight, shared);
    pruneBySparseGPT(weight, shared.getPruning(), groups,
                     grid ? &*grid : nullptr);
    damping = shared.getPruning().getDamping();
  } else if (prunes && method == kWanda) {
    mask = pruneByWanda(weight, shared.input.energies, groups);
  } else if (prunes) {
    mask = shared.getSearch().prune(weight, groups);
    damping = shared.getSearch().getDamping();
  }
  if (rounds) {
    roundWithFeedback(weight, shared.getRounding(),
                      chooseGrid(layer, weight, shared), &*mask);
    damping = std::max(damping, shared.getRounding().getDamping());
  }
  param.setValueAttr(createFloatBlob(param.getTensorType(), param.getSymName(),
                                     layer.view->toElements(weight)));
}

void WeightSolver::solve(const InputStatistics &input,
                         MutableArrayRef<LayerProblem> layers) {
  Shared shared(input, layers);
  for (LayerProblem &layer : layers)
    solve(layer, shared);
}
