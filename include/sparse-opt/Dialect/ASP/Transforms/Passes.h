//===- Passes.h - Passes on the asp dialect ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::asp {

/// On a parameter that `--asp-prune` is to leave dense.
constexpr StringLiteral kExcludeAttr = "asp.exclude";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_H
