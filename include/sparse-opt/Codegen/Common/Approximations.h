//===- Approximations.h - Fast f32 functions --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Replacements for the upstream approximations that a transformer spends most
// time in. They take `f32` scalars or vectors, and pass a NaN through.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_APPROXIMATIONS_H
#define SPARSE_OPT_CODEGEN_COMMON_APPROXIMATIONS_H

#include "sparse-opt/Codegen/Common/CodeBuilder.h"

namespace mlir::asp {

/// The error function, within a relative error of 4e-7.
Value emitErf(CodeBuilder &builder, Value x);

/// `exp(x)` for `x <= 0`, as a softmax needs it: within an absolute error of
/// 2e-7, and exactly zero below -88.
Value emitExpOfNonPositive(CodeBuilder &builder, Value x);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_APPROXIMATIONS_H
