//===- Rules.h - Differentiation rules --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_RULES_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_RULES_H

#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"

namespace mlir::asp {

/// Makes `Rule` the way to differentiate `OpTy`.
template <typename OpTy,
          LogicalResult (*Rule)(ImplicitLocOpBuilder &, OpTy, Gradients &)>
struct RuleModel
    : DifferentiableOpInterface::ExternalModel<RuleModel<OpTy, Rule>, OpTy> {
  LogicalResult buildGradients(Operation *op, ImplicitLocOpBuilder &builder,
                               Gradients &gradients) const {
    return Rule(builder, cast<OpTy>(op), gradients);
  }
};

void registerGenericRule(DialectRegistry &registry);
void registerLayerRules(DialectRegistry &registry);
void registerTensorRules(DialectRegistry &registry);

/// Starts the error that `op` cannot be differentiated.
InFlightDiagnostic refuse(Operation *op);

/// Applies the rule for a scalar `arith` or `math` op. Fails silently for any
/// other op.
LogicalResult differentiateScalar(ImplicitLocOpBuilder &builder, Operation *op,
                                  Gradients &gradients);

/// Carries `gradients` back through `ops`, from the last to the first.
LogicalResult differentiate(ImplicitLocOpBuilder &builder,
                            ArrayRef<Operation *> ops, Gradients &gradients);

/// Whether each index of `map` is a constant plus multiples of loops, with no
/// loop in two indices, as for the sliding window of a convolution.
bool isWindowed(AffineMap map);

/// The gradient of a tensor that a loop nest reads through `window`, given the
/// gradient `terms` of each read, which a loop indexes each dimension of.
Value foldWindows(ImplicitLocOpBuilder &builder, Access window, Access terms);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_RULES_H
