//===- TrainingOps.h - Ops for training -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H
#define SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"

namespace mlir::asp {
/// Marks an `asp.param` that describes the data, and is never trained.
constexpr StringLiteral kStatisticAttr = "asp.statistic";
} // namespace mlir::asp

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H
