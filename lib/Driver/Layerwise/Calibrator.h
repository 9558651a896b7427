//===- Calibrator.h - Compresses a model with its calibration data -*- C++
//-*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_CALIBRATOR_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_CALIBRATOR_H

#include "Layerwise.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/WeightGrids.h"
#include "sparse-opt/Driver/Compile.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::asp {

class StageRunner;

/// The method that `options` ask for or imply, if they ask for pruning.
std::string getPruningMethod(const CompileOptions &options);
/// Whether that method needs statistics, which `--asp-prune` does not have.
bool isCalibratedMethod(StringRef method);

/// Whether channels are reordered before pruning, and the pass that does so.
bool shouldPermute(const CompileOptions &options);
void buildPermuting(OpPassManager &manager, const CompileOptions &options);

QuantizeSpQRPassOptions getSpQROptions(const CompileOptions &options);

/// What one compilation does with `--calibration` and `--held-out`.
class Calibrator {
public:
  /// `module` is raised, and not yet pruned.
  Calibrator(ModuleOp module, const CompileOptions &options,
             raw_ostream &progress);

  enum class Goal {
    /// Only note the outputs, for `complete` to compare with.
    Measure,
    Compress,
    /// Also find the sensitivity of each layer.
    CompressAndRank
  };

  /// Runs the stages that give weights their pruned or rounded values. The
  /// passes that follow then only add masks and codes.
  LogicalResult run(StageRunner &stages, Goal goal);

  /// The samples that are not held out.
  const Samples &getSamples() const { return samples; }

  bool changesWeights() const { return !pruned.empty() || !grids.empty(); }
  /// Whether `complete` needs the model.
  bool measuresOutputs() const { return layerwise && layerwise->reference; }
  /// Adds what was found to `report`. `model` is the result for this machine.
  void complete(Report &report, const sparse_opt::Model *model) const;

private:
  LogicalResult chooseWeights();
  LogicalResult findInputNorms();
  LogicalResult encode();
  LogicalResult compress(bool findsSensitivities);

  ModuleOp module;
  const CompileOptions &options;
  raw_ostream &progress;
  std::string method;
  Samples samples;
  std::optional<Samples> heldOut;
  /// Null without pruning.
  PatternAttr pattern;
  SmallVector<Weight> pruned;
  WeightGrids grids;
  /// The weights that become SpQR.
  DenseMap<ParamOp, Weight> encoded;
  std::optional<Layerwise> layerwise;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_CALIBRATOR_H
