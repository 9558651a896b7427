//===- Payload.h - Inlines the scalar regions of ops ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_PAYLOAD_H
#define SPARSE_OPT_CODEGEN_COMMON_PAYLOAD_H

#include "sparse-opt/Codegen/Common/Kernel.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::asp {

/// Where in an op's loops a payload is evaluated.
struct PayloadPosition {
  /// The coordinate in each loop; empty for an epilogue, which cannot ask.
  SmallVector<Int> coordinates;
  /// If `lanes` is not zero, that many neighbours along `laneLoop` are
  /// evaluated at once, and only those in `mask`, if any, count.
  int64_t lanes = 0;
  unsigned laneLoop = 0;
  Value mask;
};

/// Whether `emitPayload` can evaluate `payload` on vectors.
bool isVectorizable(Block &payload);

/// Whether `emitGenericPoint` can run lanes along the parallel loop `loop`.
bool isVectorizable(linalg::GenericOp op, unsigned loop);

/// Emits the payload of a generic or the epilogue of a product, and returns
/// what it yields. Each input is a scalar or a vector, and may be null if it is
/// unused. An op works on vectors only if one of its operands is a vector, so
/// results may be scalars too.
Values emitPayload(CodeBuilder &builder, const KernelArguments &arguments,
                   Block &payload, ArrayRef<Value> inputs,
                   const PayloadPosition &position = {});

/// Emits the epilogue of `op`, or just rounds `sum` if it has none.
Value emitEpilogue(CodeBuilder &builder, const KernelArguments &arguments,
                   MaskedMatmulOp op, Value sum, ArrayRef<Value> extras,
                   const PayloadPosition &position = {});

/// Loads `position.lanes` elements that lie `stride` apart. Gives a scalar if
/// the stride is the constant zero, or if there are no lanes.
Value loadLanes(CodeBuilder &builder, Pointer address, Int stride,
                const PayloadPosition &position);

/// Whether `loadLanes` reads elements that lie `stride` apart with plain loads.
inline bool avoidsGather(Int stride) {
  return stride.getConstant().value_or(INT64_MAX) <= 2;
}

/// Emits the payload of `op` at `position`, where its `outs` hold `carried`.
Values emitGenericStep(CodeBuilder &builder, const KernelArguments &arguments,
                       linalg::GenericOp op, const PayloadPosition &position,
                       ValueRange carried);

/// Emits the points of a `linalg.generic` at `position`, whose coordinates in
/// the reduction loops are ignored: runs those loops, and stores the results.
void emitGenericPoint(CodeBuilder &builder, const KernelArguments &arguments,
                      linalg::GenericOp op, PayloadPosition position);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_PAYLOAD_H
