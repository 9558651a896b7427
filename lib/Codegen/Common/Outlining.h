//===- Outlining.h - Readying entry points for outlining --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_COMMON_OUTLINING_H
#define SPARSE_OPT_LIB_CODEGEN_COMMON_OUTLINING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::asp {

/// Whether `op`, which may be null, becomes a kernel.
bool isKernelOp(Operation *op);

/// Whether `use` needs the elements of its tensor, rather than just its shape.
bool readsElements(OpOperand &use);

/// Builds a generic that copies `source` or, given null, writes zeros.
Value createCopy(OpBuilder &builder, Value source, Value like);

/// Reorders ops and adds copies until the value of each `asp.assign` is a
/// result that its kernel may write straight into the parameter: nothing needs
/// the old value afterwards, and the result has no other home.
void prepareAssignments(func::FuncOp entryPoint);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_COMMON_OUTLINING_H
