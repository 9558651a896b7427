//===- Access.h - Tensors as seen from a loop nest --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Raising and lowering both describe an operand as a tensor and the map that
// indexes it. Transposes and broadcasts then become changes of the map.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_ACCESS_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_ACCESS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::asp {

/// The element of `tensor` that `map` selects at each point of a loop nest.
/// Each result of the map is a loop, or 0 for a dimension of size one. The
/// input of a convolution also has windows.
struct Access {
  Value tensor;
  AffineMap map;

  /// Accesses `tensor` with one loop for each dimension, in order.
  static Access getIdentity(Value tensor);
  /// Accesses `tensor` with the last results of `loops`, as NumPy broadcasts.
  static Access getBroadcast(Value tensor, AffineMap loops);

  RankedTensorType getType() const {
    return cast<RankedTensorType>(tensor.getType());
  }
  bool uses(unsigned loop) const { return map.isFunctionOfDim(loop); }
  /// The map with 0 for every dimension of size one.
  AffineMap getCanonicalMap() const;
};

//===----------------------------------------------------------------------===//
// Reading IR
//===----------------------------------------------------------------------===//

/// Whether `op` is a function of its operands' elements alone, and each
/// tensor operand is an `Access`.
bool hasSimpleAccesses(linalg::LinalgOp op, bool allowWindows = false);

/// The op that computes `tensor` one element at a time, or null.
linalg::LinalgOp getElementwiseProducer(Value tensor);

/// Given the `outputMap` of an op and the `map` with which a loop nest reads
/// that output, gives the op's loops in terms of the nest's. Loops that the
/// output lacks become `summedLoop`.
AffineMap getProducerLoops(AffineMap outputMap, AffineMap map,
                           AffineExpr summedLoop = {});

/// Looks through one transpose, broadcast or copy.
std::optional<Access> getCopySource(Access access);

/// Looks through those, or one reshape that only adds or drops unit dimensions.
std::optional<Access> getViewSource(Access access);

/// Looks through as many views as possible.
Access skipViews(Access access);

/// Looks through as many copies as leave an access that `isUsable`.
Access skipCopies(Access access, function_ref<bool(Access)> isUsable);

/// Whether the two select the same element everywhere.
bool isSameElement(Access lhs, Access rhs);

/// Whether `tensor` is known to hold zeros only.
bool isZeroTensor(Value tensor);

/// The one op that uses more of `tensor` than its shape, or null.
Operation *getOnlyDataUser(Value tensor);

//===----------------------------------------------------------------------===//
// Writing IR
//===----------------------------------------------------------------------===//

/// An uninitialised tensor with the shape of `tensor`.
Value createEmptyLike(ImplicitLocOpBuilder &builder, Value tensor,
                      Type elementType);

/// The trip count of `loop`, from the first of `accesses` that uses it.
OpFoldResult getLoopSize(ImplicitLocOpBuilder &builder,
                         ArrayRef<Access> accesses, AffineExpr loop);

/// An uninitialised tensor for `map`, whose loops `accesses` give the sizes of.
Access createEmpty(ImplicitLocOpBuilder &builder, ArrayRef<Access> accesses,
                   AffineMap map, Type elementType);

/// Sets every element of `output` to `value`.
Access createFilled(ImplicitLocOpBuilder &builder, Access output, double value);

/// Converts the elements of `access` to the floating-point `type`.
Access convertElements(ImplicitLocOpBuilder &builder, Access access, Type type);

/// Converts a scalar to `type`. Integers are signed.
Value convertFloat(ImplicitLocOpBuilder &builder, Value value, Type type);

/// Removes the dimensions that `access` indexes with 0.
Access dropConstantIndices(ImplicitLocOpBuilder &builder, Access access);

/// Builds a `linalg.generic` that reduces over the loops that `output` lacks.
/// `payload` gets an element of each input and, last, of the output.
Access createGeneric(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                     Access output, function_ref<Value(ValueRange)> payload);

/// Likewise, for several outputs that have the same loops.
SmallVector<Value>
createGeneric(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
              ArrayRef<Access> outputs,
              function_ref<SmallVector<Value>(ValueRange)> payload);

/// Erases `op` if it has no effects and at most its shape is used.
LogicalResult eraseIfUnused(RewriterBase &rewriter, Operation *op);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_ACCESS_H
