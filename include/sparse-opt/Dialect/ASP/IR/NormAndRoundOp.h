//===- NormAndRoundOp.h - A norm with two results ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_H
#define SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_H
