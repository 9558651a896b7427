//===- Precision.h - Rounding weights ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_FUSION_PRECISION_H
#define SPARSE_OPT_CODEGEN_FUSION_PRECISION_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// Rounds `value`, a floating-point value for `param`, to nearest in `type`.
/// Emits an error and fails if a finite element overflows.
FailureOr<ElementsAttr> roundWeight(ParamOp param, ElementsAttr value,
                                    FloatType type);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_FUSION_PRECISION_H
