//===- TrainingKernels.h - Kernels for the backward pass --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_TRAININGKERNELS_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_TRAININGKERNELS_H

#include "Panel.h"
#include "Tasks.h"
#include "sparse-opt/Dialect/ASP/IR/PackOp.h"

namespace mlir::asp::cpu {

/// Gives a product whose mask is frozen, but whose weight is not, `schedule`
/// and an `asp.pack` of that weight. Fails if the mask breaks the promised
/// pattern.
LogicalResult packAtRunTime(MaskedMatmulOp op, CPUScheduleAttr schedule,
                            SymbolTableCollection &symbols);

std::unique_ptr<TaskGenerator>
createGenerator(PackOp op, const TaskGenerator::Context &context);
std::unique_ptr<TaskGenerator>
createGenerator(SampledMatmulOp op, const TaskGenerator::Context &context);

/// Null unless `op` reads its inputs across the rows that it writes.
std::unique_ptr<TaskGenerator>
createTransposingGenerator(linalg::GenericOp op,
                           const TaskGenerator::Context &context);

/// Like `PanelEmitter::multiply` with at most `maxColumns`. Where the columns
/// of `weights` lie so far apart that they would fight for the same sets of the
/// caches, it multiplies by compact copies.
void multiplyStrided(CodeBuilder &b, const PanelEmitter &panels, Pointer sums,
                     Value overwrite, const StridedWeights &weights, Int rows,
                     Int columns, int64_t maxColumns, Pointer panel);

/// Copies `count` neighbouring elements, converting floats to the target's
/// type.
void copyElements(CodeBuilder &b, Pointer source, Pointer target, Int count,
                  int64_t lanes);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_TRAININGKERNELS_H
