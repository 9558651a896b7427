//===- Dims.h - Sizes of results --------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_DIMS_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_DIMS_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::asp {

/// Rewrites each `tensor.dim` of a result in terms of earlier values, so that
/// asking for a size keeps no computation alive.
void populateResolveDimsPatterns(RewritePatternSet &patterns);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_DIMS_H
