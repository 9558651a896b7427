//===- RaiseLayers.h - Recognisers of whole layers --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CONVERSION_RAISELAYERS_H
#define SPARSE_OPT_LIB_CONVERSION_RAISELAYERS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::asp {

/// Replaces each normalisation that ends in `op` by an `asp.norm`.
void raiseNorms(RewriterBase &rewriter, linalg::LinalgOp op);

/// If `op` multiplies activations whose batch loop is split again afterwards,
/// as around a `linalg.batch_matmul` of heads, gives it a loop for each part.
void splitBatch(RewriterBase &rewriter, MaskedMatmulOp op);

/// Replaces `op` by an `asp.attention` if it is the second product of one.
void raiseAttention(RewriterBase &rewriter, MaskedMatmulOp op);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CONVERSION_RAISELAYERS_H
