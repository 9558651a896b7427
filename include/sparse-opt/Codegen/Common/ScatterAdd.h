//===- ScatterAdd.h - Code for asp.scatter_add ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_SCATTERADD_H
#define SPARSE_OPT_CODEGEN_COMMON_SCATTERADD_H

#include "sparse-opt/Codegen/Common/Payload.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

namespace mlir::asp {

/// Visits some columns of a row: the first of each run, and the run's lanes.
using ColumnWalker =
    function_ref<void(function_ref<void(Int, const PayloadPosition &)>)>;

/// Emits the given columns of band `band` of `numBands` bands of the result's
/// rows. Every band reads all indices, so that no two write the same element.
void emitScatterAdd(CodeBuilder &builder, const KernelArguments &arguments,
                    ScatterAddOp op, Int band, Int numBands,
                    ColumnWalker forEachColumn);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_SCATTERADD_H
