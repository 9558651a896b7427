//===- TrainingInterfaces.h - Interfaces for training -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_H
#define SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::asp {

/// The gradients of a loss, while a block is differentiated from its end.
class Gradients {
public:
  /// Gradients are needed for `sources`, and for the floating-point values that
  /// the ops of `block` compute from them.
  Gradients(Block &block, ArrayRef<Value> sources);

  bool isNeeded(Value value) const { return needed.contains(value); }
  /// The gradient of `value`, with its type, or null if that is zero.
  Value get(Value value) const { return gradients.lookup(value); }
  /// Adds `term` to the gradient of `value`, if that is needed.
  void add(ImplicitLocOpBuilder &builder, Value value, Value term);

  /// Whether a gradient flows through `op`.
  bool flowsThrough(Operation *op) const;

private:
  bool usesNeededValue(Operation *op) const;

  DenseSet<Value> needed;
  DenseMap<Value, Value> gradients;
};

} // namespace mlir::asp

#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_H
