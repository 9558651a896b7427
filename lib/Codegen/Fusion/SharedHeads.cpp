//===- SharedHeads.cpp - Attention whose heads share keys and values ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Exporters spell grouped-query attention by repeating each head of the keys
// and values, which copies the whole cache for every token. Once the loop over
// heads is split in two, that repetition is a broadcast, which folds.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// A batch loop that runs over `groups` heads, each of them `repeats` times.
struct HeadSplit {
  unsigned loop;
  int64_t groups, repeats;
};
} // namespace

static std::optional<HeadSplit> matchRepeatedKeys(AttentionOp op) {
  auto collapse = op.getKey().getDefiningOp<tensor::CollapseShapeOp>();
  if (!collapse ||
      !getCopyMap(collapse.getSrc().getDefiningOp<linalg::GenericOp>()) ||
      collapse.getSrcType().getRank() != collapse.getType().getRank() + 1)
    return std::nullopt;
  SmallVector<ReassociationIndices> groups = collapse.getReassociationIndices();
  auto *pair =
      llvm::find_if(groups, [](auto &group) { return group.size() == 2; });
  HeadSplit split = {op.getMatchingIndexingMap(&op.getKeyMutable())
                         .getDimPosition(pair - groups.begin()),
                     collapse.getSrcType().getDimSize(pair->front()),
                     collapse.getSrcType().getDimSize(pair->back())};
  if (split.loop >= op.getNumBatchLoops() || split.groups < 1 ||
      split.repeats < 2)
    return std::nullopt;
  return split;
}

/// Keeps `rank` dimensions apart, but for `dim` and the one after it.
static SmallVector<ReassociationIndices> pairUp(int64_t rank, int64_t dim) {
  SmallVector<ReassociationIndices> groups;
  for (int64_t index : llvm::seq(rank)) {
    if (index != dim + 1)
      groups.emplace_back();
    groups.back().push_back(index);
  }
  return groups;
}

LogicalResult asp::splitSharedHeads(AttentionOp op, PatternRewriter &rewriter) {
  std::optional<HeadSplit> split = matchRepeatedKeys(op);
  if (!split)
    return failure();
  AffineExpr head = rewriter.getAffineDimExpr(split->loop);
  auto findHeads = [&](OpOperand &operand) {
    return op.getMatchingIndexingMap(&operand).getResultPosition(head);
  };
  for (OpOperand &operand : op->getOpOperands())
    if (auto dim = findHeads(operand);
        dim && ShapedType::isDynamic(op.getShape(&operand)[*dim]))
      return failure();

  Location loc = op.getLoc();
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (OpOperand &operand : op->getOpOperands()) {
    operands.push_back(operand.get());
    maps.push_back(
        op.getMatchingIndexingMap(&operand).shiftDims(1, split->loop + 1));
    std::optional<unsigned> dim = findHeads(operand);
    if (!dim)
      continue;
    maps.back() = maps.back().insertResult(
        rewriter.getAffineDimExpr(split->loop + 1), *dim + 1);
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(rewriter, loc, operand.get());
    sizes[*dim] = rewriter.getIndexAttr(split->repeats);
    sizes.insert(sizes.begin() + *dim, rewriter.getIndexAttr(split->groups));
    auto type = RankedTensorType::get(decomposeMixedValues(sizes).first,
                                      getElementTypeOrSelf(operand.get()));
    operands.back() = rewriter.createOrFold<tensor::ExpandShapeOp>(
        loc, type, operand.get(), pairUp(type.getRank(), *dim), sizes);
  }

  auto grouped = cast<AttentionOp>(
      clone(rewriter, op, operands.back().getType(), operands));
  grouped.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  rewriter.replaceOpWithNewOp<tensor::CollapseShapeOp>(
      op, op.getType(), grouped,
      pairUp(grouped.getType().getRank(), *findHeads(op.getInitMutable())));
  return success();
}
