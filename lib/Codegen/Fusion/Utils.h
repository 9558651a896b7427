//===- Utils.h - Helpers for forming kernels --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_FUSION_UTILS_H
#define SPARSE_OPT_LIB_CODEGEN_FUSION_UTILS_H

#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::asp {

/// Whether kernels multiply elements of this type: `f32`, `f16` or `bf16`.
bool isKernelFloat(Type type);

/// The map that picks the given loops out of `numLoops`.
AffineMap getLoopMap(MLIRContext *context, unsigned numLoops,
                     ArrayRef<unsigned> loops);

/// The inverse of `getLoopMap`, for a projected permutation.
SmallVector<unsigned> getLoops(AffineMap map);

/// Builds a generic with only parallel loops, one for each dimension of `init`.
/// `body` gets an element of each input, as `inputMaps` index them.
Value buildParallel(OpBuilder &builder, Location loc, ValueRange inputs,
                    ArrayRef<AffineMap> inputMaps, Value init,
                    function_ref<Value(OpBuilder &, ValueRange)> body);

/// Builds a generic that combines tensors of one shape element by element.
Value buildElementwise(OpBuilder &builder, Location loc, ValueRange inputs,
                       Type elementType,
                       function_ref<Value(OpBuilder &, ValueRange)> body);

/// Reorders a tensor whose dimensions stand for the loops `from` so that they
/// stand for the loops `to`. Returns `tensor` if the orders are equal.
Value buildTranspose(OpBuilder &builder, Location loc, Value tensor,
                     ArrayRef<unsigned> from, ArrayRef<unsigned> to);

/// Makes `op` give its result in the shape of `init`. Its users get what
/// `restore` makes of that, which is returned.
Value changeResult(RewriterBase &rewriter, DestinationStyleOpInterface op,
                   Value init, function_ref<Value(Value)> restore);

/// Makes `op` compute its result in the order `to`, and transposes that back.
/// The caller updates the maps.
Value transposeResult(RewriterBase &rewriter, DestinationStyleOpInterface op,
                      ArrayRef<unsigned> from, ArrayRef<unsigned> to);

/// Converts a floating-point scalar or tensor to another element type.
Value buildFloatCast(OpBuilder &builder, Location loc, Value value,
                     Type elementType);

/// Clones the ops of `block` for the given arguments, and returns what it
/// yields.
Value inlineBody(OpBuilder &builder, Block &block, ValueRange arguments);

/// Whether `op` has one result, only parallel loops, and ignores what its
/// `outs` operand holds.
bool isParallel(linalg::GenericOp op);

/// If `op` only transposes or broadcasts its one input: the map from the
/// indices of its result to those of that input. Otherwise null.
AffineMap getCopyMap(linalg::GenericOp op);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_FUSION_UTILS_H
