//===- WeightGrids.h - Rounding before --asp-quantize -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Calibration rounds weights with error feedback, and so must fix their scales
// first. It records those on the weights. `--asp-quantize` then takes them
// over, and finds every value already on its grid.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_WEIGHTGRIDS_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_WEIGHTGRIDS_H

#include "sparse-opt/Compression/Quantizers.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::asp {

/// On a weight: the magnitude that gets the highest code, for each scale.
constexpr StringLiteral kWeightBoundsAttr = "asp.bounds";
/// On a weight: what each of its channels is multiplied by before that.
constexpr StringLiteral kSmoothingFactorsAttr = "asp.smoothing";

/// How `--asp-quantize` would round a weight.
struct WeightGrid {
  sparse_opt::ScaleLayout layout;
  sparse_opt::CodeRange range;
  /// Whether its channels take over the outliers of its input.
  bool isSmoothed;
};
using WeightGrids = llvm::MapVector<ParamOp, WeightGrid>;

/// The arguments are that pass's options.
FailureOr<WeightGrids> planWeightGrids(ModuleOp module, StringRef type,
                                       ArrayRef<std::string> rules);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_WEIGHTGRIDS_H
