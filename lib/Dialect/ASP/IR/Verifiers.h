//===- Verifiers.h - Checks that several ops share --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_IR_VERIFIERS_H
#define SPARSE_OPT_LIB_DIALECT_ASP_IR_VERIFIERS_H

#include "mlir/Interfaces/IndexingMapOpInterface.h"

namespace mlir::asp {

/// Checks that each operand has a projected permutation that fits its shape.
/// The first may have any map if it `mayHaveWindows`.
LogicalResult
verifyProjections(IndexingMapOpInterface op,
                  function_ref<bool(unsigned operand)> mayIndexWithZero,
                  bool mayHaveWindows = false);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_IR_VERIFIERS_H
