//===- MemoryPlan.h - Where each tensor of a call lives ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_COMMON_MEMORYPLAN_H
#define SPARSE_OPT_LIB_CODEGEN_COMMON_MEMORYPLAN_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::asp {

/// Whether `op` only gives another shape to the memory of its first operand.
bool isReshape(Operation *op);

/// The tensor whose memory `tensor` is a view of.
Value getStorage(Value tensor);

/// Places the result of each kernel call of an entry point: in the caller's
/// output, in a mutable parameter, or in a slot of the workspace. A slot's
/// tenants are never alive at once, and it is as large as the largest turns out
/// to be at run time.
struct MemoryPlan {
  explicit MemoryPlan(func::FuncOp entryPoint);

  /// The position of each result that is an output.
  DenseMap<Value, unsigned> outputs;
  /// The parameter that each assigned result is written into.
  DenseMap<Value, Attribute> parameters;
  /// The tenants of each slot.
  SmallVector<SmallVector<Value>> slots;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_COMMON_MEMORYPLAN_H
