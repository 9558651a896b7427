//===- StripSchedule.h - The second CPU schedule ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_H
#define SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "sparse-opt/Dialect/ASP/IR/StripScheduleEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "sparse-opt/Dialect/ASP/IR/StripSchedule.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_H
