//===- NormAndRoundOp.cpp - A norm with two results -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.cpp.inc"
