//===- Passes.h - Passes into and out of asp --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CONVERSION_PASSES_H
#define SPARSE_OPT_CONVERSION_PASSES_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::asp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Conversion/Passes.h.inc"

/// Replaces an `asp.masked_matmul`, `asp.norm`, `asp.attention` or
/// `asp.elementwise_mul` by its reference lowering, which uses the `arith`,
/// `linalg`, `math` and `tensor` dialects. Fails without changing anything for
/// any other op, and for a product whose weight is packed.
LogicalResult lowerToLinalg(RewriterBase &rewriter, Operation *op);

/// The part of `lowerToLinalg` for the ops of `QuantizationOps.h`.
LogicalResult lowerQuantizationOp(RewriterBase &rewriter, Operation *op);

/// The part of `lowerToLinalg` for the ops of `TrainingOps.h`. An optimizer op
/// takes over the masking of its results, and leaves those ops without users.
LogicalResult lowerTrainingOp(RewriterBase &rewriter, Operation *op);

} // namespace mlir::asp

#endif // SPARSE_OPT_CONVERSION_PASSES_H
