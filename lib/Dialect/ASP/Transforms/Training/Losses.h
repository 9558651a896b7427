//===- Losses.h - Loss functions --------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_LOSSES_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_LOSSES_H

#include "mlir/IR/Builders.h"

namespace mlir::asp {

/// A loss, which is a `tensor<f32>`, and its gradient for the model's output.
struct Loss {
  Value value, gradient;
};

/// The mean of `-log softmax(logits)[label]` over all rows.
Loss buildCrossEntropy(ImplicitLocOpBuilder &builder, Value logits,
                       Value labels);

/// The mean of `(output - target)²`.
Loss buildSquaredError(ImplicitLocOpBuilder &builder, Value output,
                       Value target);

/// The mean Kullback-Leibler divergence of the rows' softened distributions,
/// times the square of `temperature`.
Loss buildDivergence(ImplicitLocOpBuilder &builder, Value logits, Value teacher,
                     double temperature);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_LOSSES_H
