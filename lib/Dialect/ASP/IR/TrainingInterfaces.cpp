//===- TrainingInterfaces.cpp - Interfaces for training -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;

#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.cpp.inc"

Gradients::Gradients(Block &block, ArrayRef<Value> sources)
    : needed(sources.begin(), sources.end()) {
  for (Operation &op : block)
    if (usesNeededValue(&op))
      for (Value result : op.getResults())
        if (isa<FloatType>(getElementTypeOrSelf(result)))
          needed.insert(result);
}

bool Gradients::usesNeededValue(Operation *op) const {
  return op
      ->walk([&](Operation *nested) {
        return llvm::any_of(nested->getOperands(),
                            [&](Value value) { return isNeeded(value); })
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool Gradients::flowsThrough(Operation *op) const {
  return llvm::any_of(op->getResults(),
                      [&](Value result) { return !!get(result); }) &&
         usesNeededValue(op);
}

void Gradients::add(ImplicitLocOpBuilder &builder, Value value, Value term) {
  if (!isNeeded(value))
    return;
  if (term.getType() != value.getType())
    term = tensor::CastOp::create(builder, value.getType(), term);
  Value &sum = gradients[value];
  sum = sum ? arith::AddFOp::create(builder, sum, term) : term;
}
