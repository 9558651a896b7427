//===- Layerwise.h - Compresses layers one after another --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Takes samples through a model, stops at the input of each layer, and hands
// its statistics to a step that compresses the layer. The samples then go on
// through the compressed layer, so each op of the model runs once.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERWISE_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERWISE_H

#include "Errors.h"
#include "LayerView.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

namespace mlir::asp {

/// What a step needs to know. Each costs more than the one before.
enum class StatisticsLevel { Columns, Hessian, Drift };

/// Of the vectors x that some layers multiply. All figures are finite.
struct InputStatistics {
  /// At least one.
  int64_t numTokens = 0;
  /// For each column, the sum of squares and the largest magnitude.
  std::vector<float> energies, maxima;
  /// The sum of x xᵀ.
  sparse_opt::Matrix hessian;
};

struct LayerProblem {
  ParamOp param;
  const LayerView *view;
  /// The weight that the result should act like. It starts as the parameter's
  /// value, and the layer's error is measured against what a step leaves here.
  sparse_opt::Matrix target;
  /// The sum of d xᵀ, where d is what the layer's result would have to gain for
  /// the model to be back on the course of the dense one. It may be empty.
  sparse_opt::Matrix drift;
};

/// Gives the parameters of `layers`, which share their input, new values of the
/// same type. Those may be weight encodings. It must not change any other op
/// but for attributes.
using LayerStep = function_ref<LogicalResult(
    const InputStatistics &input, MutableArrayRef<LayerProblem> layers)>;

/// What was learned about the layers, by the names of their weights.
using LayerFindings = llvm::StringMap<Report::Calibration>;

class Layerwise {
public:
  /// Plans to stop at the first product of each of `weights`. Columns are
  /// padded to `alignment`, as `LayerView` says.
  static FailureOr<Layerwise>
  create(func::FuncOp function, ArrayRef<Weight> weights, int64_t alignment);

  struct Options {
    StatisticsLevel level;
    /// Where to measure errors; may be null.
    const Samples *heldOut = nullptr;
    /// Whether to find what each layer alone does to the outputs.
    bool findsSensitivities = false;
    /// Gets a line for each stop; may be null.
    raw_ostream *progress = nullptr;
  };

  /// Calls `step` for each input in turn. It leaves out layers that have no
  /// statistics, and says why in their findings.
  LogicalResult compress(const Samples &samples, const Options &options,
                         LayerStep step);

  LayerFindings findings;
  /// After a run with held-out samples: the outputs from before it.
  std::optional<ReferenceOutputs> reference;

private:
  struct Layer {
    ParamOp param;
    LayerView view;
    /// What is added to the layer's result, if earlier layers made it.
    Value residual;
    bool isShared;
  };
  using Stop = SmallVector<Layer, 0>;

  void plan(ArrayRef<Weight> weights, int64_t alignment);
  void measure(const LayerProblem &layer, const BlockStream &heldOut);
  void findSensitivity(const LayerProblem &layer, BlockStream dense,
                       ParamValues originals);

  func::FuncOp function;
  SmallVector<Stop, 0> stops;
  std::unique_ptr<BlockProgram> program;

  friend class StatisticsCollector;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERWISE_H
