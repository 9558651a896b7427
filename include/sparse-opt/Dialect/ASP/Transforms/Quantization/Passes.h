//===- Passes.h - Passes that quantise --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::asp {

/// After the name of a weight, these name the parameters with the one scale of
/// its input, and with the factors by which that is smoothed.
constexpr StringLiteral kInputScaleSuffix = ".input.scale";
constexpr StringLiteral kSmoothingSuffix = ".smoothing";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h.inc"

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_H
