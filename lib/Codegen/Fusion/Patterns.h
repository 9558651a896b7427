//===- Patterns.h - The parts of the fusion passes --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_FUSION_PATTERNS_H
#define SPARSE_OPT_LIB_CODEGEN_FUSION_PATTERNS_H

#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::asp {

class SampledMatmulOp;

/// Gives `op` the form that kernels take, or replaces it by its reference
/// lowering.
LogicalResult legalizeProduct(RewriterBase &rewriter, MaskedMatmulOp op,
                              const LegalizeForKernelsPassOptions &kernels,
                              ParamTables &symbols);
LogicalResult legalizeAttention(RewriterBase &rewriter, AttentionOp op,
                                const LegalizeForKernelsPassOptions &kernels);

/// Makes `op` dense because a kernel would break up its groups.
void dropPattern(MaskedMatmulOp op, SymbolTableCollection &symbols);

/// Gives the convolution `op` the form of a direct kernel, if it can have it.
LogicalResult legalizeDirectConvolution(RewriterBase &rewriter,
                                        MaskedMatmulOp op, bool int8,
                                        SymbolTableCollection &symbols);

/// Makes the convolution `op` an ordinary product with a copy of each window.
void unfoldWindows(RewriterBase &rewriter, MaskedMatmulOp op,
                   ParamTables &symbols);

/// Gives `op` the form that its kernel takes, or fails and leaves it alone.
LogicalResult legalizeSampledProduct(RewriterBase &rewriter,
                                     SampledMatmulOp op);

/// Rewrites the `tensor` ops that move or create data as generics.
void populateTensorToGenericPatterns(RewritePatternSet &patterns);

/// Folds transposes, broadcasts and truncations into attention and norms.
void populateLayerFoldingPatterns(RewritePatternSet &patterns);

/// Gives `op` a loop over the repetitions of its keys' heads, if they have any.
LogicalResult splitSharedHeads(AttentionOp op, PatternRewriter &rewriter);

/// Whether `op` only does arithmetic on elements, as an epilogue may.
bool isPlainArithmetic(linalg::GenericOp op);

/// Moves plain arithmetic on the result of a product into its epilogue.
LogicalResult fuseEpilogue(MaskedMatmulOp op, PatternRewriter &rewriter);

/// Removes conversions of an integer to a float that holds it exactly and back.
void populateExactConversionPatterns(RewritePatternSet &patterns);

/// Both of the above.
void populateEpilogueFusionPatterns(RewritePatternSet &patterns);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_FUSION_PATTERNS_H
