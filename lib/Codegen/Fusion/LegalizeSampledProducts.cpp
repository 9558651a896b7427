//===- LegalizeSampledProducts.cpp - Weight gradients under a mask --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

using namespace mlir;
using namespace mlir::asp;

/// Whether each 16 neighbours of a group's row keep at most 8.
static bool isHalfEmpty(PatternAttr pattern) {
  return pattern && pattern.isGrouped() && 16 % pattern.getGroupSize() == 0 &&
         2 * pattern.getKept() <= pattern.getGroupSize();
}

LogicalResult asp::legalizeSampledProduct(RewriterBase &rewriter,
                                          SampledMatmulOp op) {
  RankedTensorType type = op.getType();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!isHalfEmpty(op.getPatternAttr()) || type.getRank() != 2 ||
      !type.hasStaticShape() || !type.getElementType().isF32() ||
      !getElementTypeOrSelf(op.getLhs()).isF32())
    return failure();
  SmallVector<unsigned> own = getLoops(maps.back());
  if (maps[1].isFunctionOfDim(own[0]))
    std::swap(own[0], own[1]);
  if (maps[0].isFunctionOfDim(own[1]) || maps[1].isFunctionOfDim(own[0]))
    return failure();

  SmallVector<unsigned> order = getLoops(maps[0]);
  llvm::erase(order, own[0]);
  order.insert(order.begin(), own[0]);
  rewriter.setInsertionPoint(op);
  for (unsigned side : {0, 1}) {
    order.front() = own[side];
    op->setOperand(side,
                   buildTranspose(rewriter, op.getLoc(), op->getOperand(side),
                                  getLoops(maps[side]), order));
    maps[side] = getLoopMap(op.getContext(), maps[side].getNumDims(), order);
  }
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  return success();
}
