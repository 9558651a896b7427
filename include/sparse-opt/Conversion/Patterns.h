//===- Patterns.h - The reference lowering ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CONVERSION_PATTERNS_H
#define SPARSE_OPT_CONVERSION_PATTERNS_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::asp {

/// Lowers the `asp` ops that compute to `arith`, `linalg`, `math` and `tensor`,
/// which the calling pass must depend on. Parameters and their reads and
/// assignments stay, for a host to store in its own way;
/// `--convert-asp-to-linalg` lowers those too.
void populateASPToLinalgPatterns(RewritePatternSet &patterns);

} // namespace mlir::asp

#endif // SPARSE_OPT_CONVERSION_PATTERNS_H
