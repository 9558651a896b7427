//===- Masks.h - Masks of parameters ----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_MASKS_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_MASKS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// The mask of `param`: null if it has none, and a reported failure if what it
/// names is not fit to be its mask.
FailureOr<ParamOp> findMask(ParamOp param, SymbolTable &symbols);

/// Whether a pattern other than the dense one is recorded on `param`.
bool hasSparsePattern(ParamOp param);

/// Whether `value` is a read of `param`.
bool isReadOf(Value value, ParamOp param);

/// The values whose elements `value` may hold, up to rounding and masking. The
/// search goes back through casts, masks, loops and branches, and ends early
/// where `isOrigin` holds.
SmallVector<Value> findOrigins(Value value,
                               function_ref<bool(Value)> isOrigin = nullptr);

/// A byte for each element of the floating-point `param`: 0 if it is a zero of
/// either sign, and otherwise 1.
SmallVector<char> findNonZeros(ParamOp param);

/// Whether the initial value of `param` is zero wherever that of `mask` is.
bool obeysMask(ParamOp param, ParamOp mask);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_TRAINING_MASKS_H
