//===- FoldIntoLayers.cpp - Copies and casts around layers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

/// Whether `op` only converts each element to another floating-point type.
static bool isFloatCast(linalg::GenericOp op) {
  if (!isParallel(op) || op.getNumDpsInputs() != 1 ||
      !llvm::all_equal(op.getIndexingMapsArray()))
    return false;
  Value current = op.getBody()->getArgument(0);
  Operation *first = &op.getBody()->front();
  auto extension = dyn_cast<arith::ExtFOp>(first);
  if (extension && extension.getIn() == current) {
    current = extension;
    first = first->getNextNode();
  }
  auto truncation = dyn_cast<arith::TruncFOp>(first);
  if (truncation && truncation.getIn() == current &&
      !truncation.getRoundingmode()) {
    current = truncation;
    first = first->getNextNode();
  }
  return isa<linalg::YieldOp>(first) && first->getOperand(0) == current &&
         isa<OpResult>(current);
}

/// Replaces `op` by `value`, whose type may differ in which sizes are static.
static void replaceWithCast(PatternRewriter &rewriter, Operation *op,
                            Value value) {
  rewriter.replaceOp(op, rewriter.createOrFold<tensor::CastOp>(
                             op->getLoc(), op->getResult(0).getType(), value));
}

/// Moves a cast above a reshape or a copy, towards the kernel that will absorb
/// it, and out of the way between that copy and an attention.
static LogicalResult hoistCast(linalg::GenericOp op,
                               PatternRewriter &rewriter) {
  if (!isFloatCast(op))
    return failure();
  Operation *view = op.getInputs().front().getDefiningOp();
  if (!view || !view->hasOneUse())
    return failure();
  AffineMap copyMap = getCopyMap(dyn_cast<linalg::GenericOp>(view));
  if (!copyMap &&
      !isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::CastOp>(
          view))
    return failure();
  if (!isa<RankedTensorType>(view->getOperand(0).getType()))
    return failure();

  Location loc = op.getLoc();
  Type type = getElementTypeOrSelf(op.getResult(0));
  Value source = buildFloatCast(rewriter, loc, view->getOperand(0), type);
  if (copyMap) {
    rewriter.replaceOp(op, buildParallel(rewriter, loc, source, copyMap,
                                         op.getOutputs().front(),
                                         [](OpBuilder &, ValueRange elements) {
                                           return elements.front();
                                         }));
    return success();
  }
  Operation *newView = rewriter.clone(*view);
  Value result = newView->getResult(0);
  rewriter.modifyOpInPlace(newView, [&] {
    newView->setOperand(0, source);
    result.setType(cast<ShapedType>(result.getType()).clone(type));
  });
  replaceWithCast(rewriter, op, result);
  return success();
}

/// Replaces `user`, the only user of `op`, by a copy of `op` that gives the
/// result of `user` itself.
template <typename LayerOp>
static LayerOp absorbUser(PatternRewriter &rewriter, LayerOp op,
                          linalg::GenericOp user) {
  rewriter.setInsertionPoint(user);
  auto merged = cast<LayerOp>(rewriter.clone(*op));
  Value init = user.getOutputs().front();
  rewriter.modifyOpInPlace(merged, [&] {
    merged.getInitMutable().assign(init);
    merged->getResult(0).setType(init.getType());
  });
  rewriter.replaceOp(user, merged);
  rewriter.eraseOp(op);
  return merged;
}

static linalg::GenericOp getOnlyConsumer(Operation *op) {
  if (!op->hasOneUse())
    return {};
  auto user = dyn_cast<linalg::GenericOp>(*op->user_begin());
  return user && user->getBlock() == op->getBlock() &&
                 user.isDpsInput(&*op->use_begin())
             ? user
             : linalg::GenericOp();
}

/// Layers compute in f32, so they can round to a narrower type themselves.
template <typename LayerOp>
static LogicalResult narrowResult(LayerOp op, PatternRewriter &rewriter) {
  linalg::GenericOp user = getOnlyConsumer(op);
  if (!isFloatCast(user) || !op.getType().getElementType().isF32() ||
      !isKernelFloat(getElementTypeOrSelf(user.getResult(0))) ||
      getElementTypeOrSelf(op->getOperand(0)).isF64())
    return failure();
  absorbUser(rewriter, op, user);
  return success();
}

static void setMap(AttentionOp op, OpOperand &operand, AffineMap map) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[operand.getOperandNumber()] = map;
  op.setIndexingMapsAttr(Builder(op.getContext()).getAffineMapArrayAttr(maps));
}

static bool isBias(AttentionOp op, OpOperand &operand) {
  return op.getBias() && &operand == &op.getBiasMutable()[0];
}

/// Whether `operand` of an attention can be `tensor`, indexed by `map`, once
/// dimensions that it indexes with zero are dropped.
static bool canIndex(AttentionOp op, OpOperand &operand, Value tensor,
                     AffineMap map) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      llvm::any_of(llvm::enumerate(map.getResults()), [&](auto result) {
        return !isa<AffineDimExpr>(result.value()) &&
               type.getDimSize(result.index()) != 1;
      }))
    return false;
  if (isBias(op, operand))
    return true;

  // Only batch loops may be broadcast, and the depth stays last and static.
  AffineMap old = op.getMatchingIndexingMap(&operand);
  return llvm::all_of(getLoops(old),
                      [&](unsigned loop) {
                        return loop < op.getNumBatchLoops() ||
                               map.isFunctionOfDim(loop);
                      }) &&
         map.getResults().back() == old.getResults().back() &&
         ShapedType::isStatic(type.getShape().back());
}

/// Drops the dimensions that `map` indexes with zero, which the last is not.
static Value dropUnitDims(OpBuilder &builder, Value tensor, AffineMap &map) {
  if (map.getNumOfZeroResults() == 0)
    return tensor;
  SmallVector<ReassociationIndices> groups(1);
  for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
    groups.back().push_back(dim);
    if (isa<AffineDimExpr>(expr))
      groups.emplace_back();
  }
  groups.pop_back();
  map = map.dropZeroResults();
  return builder.createOrFold<tensor::CollapseShapeOp>(tensor.getLoc(), tensor,
                                                       groups);
}

static LogicalResult foldOperandCopies(AttentionOp op,
                                       PatternRewriter &rewriter) {
  for (OpOperand *operand : op.getDpsInputOperands()) {
    auto copy = operand->get().getDefiningOp<linalg::GenericOp>();
    AffineMap copyMap = getCopyMap(copy);
    if (!copyMap)
      continue;
    Value source = copy.getInputs().front();
    AffineMap map = copyMap.compose(op.getMatchingIndexingMap(operand));
    if (!canIndex(op, *operand, source, map))
      continue;
    if (!isBias(op, *operand))
      source = dropUnitDims(rewriter, source, map);
    rewriter.modifyOpInPlace(op, [&] {
      setMap(op, *operand, map);
      operand->set(source);
    });
    return success();
  }
  return failure();
}

static LogicalResult foldResultTranspose(AttentionOp op,
                                         PatternRewriter &rewriter) {
  linalg::GenericOp copy = getOnlyConsumer(op);
  AffineMap copyMap = getCopyMap(copy);
  if (!copyMap || !copyMap.isPermutation())
    return failure();
  OpOperand &init = op.getInitMutable();
  AffineMap map =
      inversePermutation(copyMap).compose(op.getMatchingIndexingMap(&init));
  if (!canIndex(op, init, copy.getResult(0), map))
    return failure();
  AttentionOp merged = absorbUser(rewriter, op, copy);
  rewriter.modifyOpInPlace(
      merged, [&] { setMap(merged, merged.getInitMutable(), map); });
  return success();
}

void asp::populateLayerFoldingPatterns(RewritePatternSet &patterns) {
  patterns.add(foldOperandCopies)
      .add(foldResultTranspose)
      .add(hoistCast)
      .add(narrowResult<AttentionOp>)
      .add(narrowResult<NormOp>);
}
