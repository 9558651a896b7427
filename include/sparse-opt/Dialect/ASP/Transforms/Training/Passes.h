//===- Passes.h - Passes for training ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::asp {

/// The entry points that the passes add.
constexpr StringLiteral kGradientsEntry = "gradients";
constexpr StringLiteral kTrainStepEntry = "train_step";
constexpr StringLiteral kUpdateEntry = "update";

/// The parameter that counts the steps taken.
constexpr StringLiteral kStepParam = "asp.step";

/// On a result of `@gradients`: the parameter that it is the gradient of.
constexpr StringLiteral kGradientOfAttr = "asp.gradient_of";
/// On a master copy or on optimizer state: the mask of its weight.
constexpr StringLiteral kMaskAttr = "asp.mask";
/// On a parameter: an `f32` that multiplies its learning rate.
constexpr StringLiteral kRateFactorAttr = "asp.rate_factor";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h.inc"

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_H
