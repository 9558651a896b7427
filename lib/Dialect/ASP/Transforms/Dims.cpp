//===- Dims.cpp - Sizes of results ----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Dims.h"

#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

/// Upstream asks the inputs of a linalg op, and so traces each size back
/// through the whole network, in quadratic time. The destination knows it at
/// once.
static LogicalResult askDestination(tensor::DimOp op,
                                    PatternRewriter &rewriter) {
  auto producer = op.getSource().getDefiningOp<DestinationStyleOpInterface>();
  if (!producer)
    return failure();
  Value destination =
      producer.getTiedOpOperand(cast<OpResult>(op.getSource()))->get();
  rewriter.modifyOpInPlace(op,
                           [&] { op.getSourceMutable().assign(destination); });
  return success();
}

void asp::populateResolveDimsPatterns(RewritePatternSet &patterns) {
  patterns.add(askDestination, /*benefit=*/2);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
}
