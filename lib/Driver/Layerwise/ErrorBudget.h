//===- ErrorBudget.h - Keeps layers dense to meet --max-error ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORBUDGET_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORBUDGET_H

#include "sparse-opt/Driver/Report.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::asp {

/// Steers repeated compilations. Each keeps more layers dense than the one
/// before, until one is accurate enough. Calibration starts afresh each time,
/// since later layers have adapted to the errors of earlier ones.
class ErrorBudget {
public:
  explicit ErrorBudget(double limit) : limit(limit) {}

  /// Whether the next compilation must find the sensitivities of its layers.
  bool needsSensitivities() const { return dense.empty(); }
  bool leavesNothingToPrune() const { return !dense.empty() && pruned.empty(); }
  /// Excludes the layers that are to stay dense from pruning.
  void exclude(ModuleOp module) const;

  /// If `report` is within the limit, adds the reasons of those layers to it.
  /// Otherwise chooses more, tells `progress`, and returns false. Throws
  /// `sparse_opt::Error` if there are no more.
  bool accept(Report &report, raw_ostream &progress);

private:
  struct Layer {
    std::string name;
    /// The square of its sensitivity, as independent errors add up that way.
    double share;
  };
  void rank(const Report &report);

  double limit;
  /// The most sensitive is last.
  std::vector<Layer> pruned;
  llvm::StringSet<> dense;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORBUDGET_H
