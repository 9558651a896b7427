//===- Blobs.h - The bytes of constant tensors ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Weights are immutable blobs rather than uniqued attributes, so that they can
// be mapped from their file and freed. Every element takes whole bytes.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_BLOBS_H
#define SPARSE_OPT_DIALECT_ASP_IR_BLOBS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include <vector>

namespace mlir::asp {

/// The bytes that one element of type `type` takes in a blob or a buffer.
int64_t getElementBytes(Type type);

/// The bytes that a statically shaped tensor takes in a blob or a buffer.
int64_t getStorageBytes(RankedTensorType type);

/// Allocates a blob, has `fill` write all of it, and wraps it in an attribute.
ElementsAttr createBlob(RankedTensorType type, StringRef name,
                        function_ref<void(MutableArrayRef<char>)> fill);

/// The elements of `value` in row-major order. They are copied to `storage`
/// only where the attribute holds them in another form, as a splat or a weight
/// encoding does.
ArrayRef<char> getBytes(ElementsAttr value, SmallVectorImpl<char> &storage);

/// The elements of a floating-point or signed `i8` `value`, rounded to `float`.
std::vector<float> getFloats(ElementsAttr value);

/// A blob of the floating-point `type` that holds `values`, rounded to nearest.
ElementsAttr createFloatBlob(RankedTensorType type, StringRef name,
                             ArrayRef<float> values);

/// The elements of `value`, which is not an encoding, in the shape of `type`.
ElementsAttr reshapeBlob(ElementsAttr value, RankedTensorType type);

/// `value` itself or, if it is a weight encoding, a blob of its decoded values.
ElementsAttr getDecoded(ElementsAttr value, StringRef name);

/// Notes in the layer report that no kernel reads the encoding of `param`.
void recordExpansion(ParamOp param);

/// The immutable parameter that `value` was read from, or null.
ParamOp getFrozenParam(Value value, SymbolTableCollection &symbols);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_IR_BLOBS_H
