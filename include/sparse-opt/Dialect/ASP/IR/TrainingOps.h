//===- TrainingOps.h - Ops for training -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H
#define SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_H
