//===- WeightSolver.h - Prunes and rounds the weights of one input -*- C++
//-*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_WEIGHTSOLVER_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_WEIGHTSOLVER_H

#include "Layerwise.h"
#include "sparse-opt/Compression/Pruners.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/WeightGrids.h"

namespace mlir::asp {

constexpr StringLiteral kADMM = "admm", kSparseGPT = "sparsegpt",
                        kWanda = "wanda";

/// The step of `Layerwise` for `--prune`, and for the types of
/// `--asp-quantize`.
class WeightSolver {
public:
  /// Gives `pruned` the `pattern` by `method`, and puts weights on their
  /// `grids`. Either may be empty.
  WeightSolver(StringRef method, PatternAttr pattern, ArrayRef<Weight> pruned,
               const WeightGrids &grids, LayerFindings &findings);

  StatisticsLevel getLevel() const;
  void solve(const InputStatistics &input,
             MutableArrayRef<LayerProblem> layers);

private:
  /// The solvers for one input, each made when the first layer needs it.
  class Shared;

  void solve(LayerProblem &layer, Shared &shared);
  void pruneByMagnitude(const Weight &weight);
  /// Fixes the scales for `weight`, and records them on the parameter.
  sparse_opt::RoundingGrid chooseGrid(const LayerProblem &layer,
                                      sparse_opt::Matrix weight,
                                      Shared &shared);

  StringRef method;
  PatternAttr pattern;
  DenseMap<ParamOp, const Weight *> pruned;
  const WeightGrids &grids;
  LayerFindings &findings;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_WEIGHTSOLVER_H
