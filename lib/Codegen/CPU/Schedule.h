//===- Schedule.h - How products are blocked and packed ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_SCHEDULE_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_SCHEDULE_H

#include "sparse-opt/Compression/PairPacking.h"
#include "sparse-opt/Compression/StripPacking.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp::cpu {

/// Marks a 4-bit weight, and then its products, whose activations must not be
/// rounded to bytes.
constexpr StringLiteral kExactActivationsAttr = "asp.exact_activations";

/// The layout in which `schedule` expects a frozen weight with `pattern`.
sparse_opt::PairLayout getPairLayout(CPUScheduleAttr schedule,
                                     PatternAttr pattern);

/// The layout in which `schedule` expects the weight of `op`.
sparse_opt::StripLayout getStripLayout(CPUStripsAttr schedule,
                                       MaskedMatmulOp op);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_SCHEDULE_H
