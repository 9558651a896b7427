//===- QDQPatterns.h - Patterns on Q/DQ ops ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_FUSION_QDQPATTERNS_H
#define SPARSE_OPT_CODEGEN_FUSION_QDQPATTERNS_H

#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::asp {

/// Cancels and merges pairs, and drops clamps that a quantiser repeats.
void populateQDQPairPatterns(RewritePatternSet &patterns,
                             SymbolTableCollection &symbols);

/// Moves dequantisers down and quantisers up, past ops that only move or select
/// elements, so that they meet each other or a product.
void populateQDQLayoutPatterns(RewritePatternSet &patterns,
                               SymbolTableCollection &symbols);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_FUSION_QDQPATTERNS_H
