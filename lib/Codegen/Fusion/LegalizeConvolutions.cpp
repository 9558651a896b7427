//===- LegalizeConvolutions.cpp - Gives convolutions the forms that have kernels
//-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// N:M groups run along the input channel, so both forms sum over it innermost.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;

/// The summed loops: those within a window, and then the channel.
static SmallVector<unsigned> getReductionOrder(MaskedMatmulOp op) {
  SmallVector<unsigned> order = llvm::map_to_vector(
      getWindows(op), [](const Window &window) { return window.kernelLoop; });
  order.append(getChannelLoops(op));
  return order;
}

static bool isFrozen(MaskedMatmulOp op, SymbolTableCollection &symbols) {
  return getFrozenParam(op.getWeight(), symbols) &&
         (!op.getMask() || getFrozenParam(op.getMask(), symbols));
}

/// Transposes the input and the result so that their channels come last.
static void moveChannelsLast(RewriterBase &rewriter, MaskedMatmulOp op,
                             unsigned channel, unsigned feature) {
  auto moveLast = [](SmallVector<unsigned> list, unsigned entry) {
    llvm::erase(list, entry);
    list.push_back(entry);
    return list;
  };
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  auto dims = llvm::to_vector(llvm::seq(maps.front().getNumResults()));
  SmallVector<unsigned> inputOrder = moveLast(
      dims,
      *maps.front().getResultPosition(rewriter.getAffineDimExpr(channel)));
  rewriter.setInsertionPoint(op);
  op.getInputMutable().assign(
      buildTranspose(rewriter, op.getLoc(), op.getInput(), dims, inputOrder));
  maps.front() = maps.front().getSubMap(inputOrder);

  SmallVector<unsigned> from = getLoops(maps.back()),
                        to = moveLast(from, feature);
  transposeResult(rewriter, op, from, to);
  maps.back() = getLoopMap(op.getContext(), maps.back().getNumDims(), to);
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
}

LogicalResult asp::legalizeDirectConvolution(RewriterBase &rewriter,
                                             MaskedMatmulOp op, bool int8,
                                             SymbolTableCollection &symbols) {
  MatmulLoops roles = op.classifyLoops();
  SmallVector<unsigned> channels = getChannelLoops(op);
  if (!isFrozen(op, symbols) || roles.features.size() != 1 ||
      channels.size() != 1)
    return failure();

  Type type = getElementTypeOrSelf(op.getInput());
  SmallVector<unsigned> pixels = llvm::map_to_vector(
      getWindows(op), [](const Window &window) { return window.outputLoop; });
  SmallVector<unsigned> order = getLoops(op.getResultMap());
  if (int8 && type.isInteger(8) && roles.batch.empty() &&
      op.getWeight().getType().getNumElements() <=
          kMaxPatchColumns * op.getStaticLoopRanges()[roles.features.front()]) {
    moveChannelsLast(rewriter, op, channels.front(), roles.features.front());
    order = getLoops(op.getResultMap());
  } else if (!isKernelFloat(type) ||
             !std::ranges::equal(ArrayRef(order).take_back(pixels.size()),
                                 pixels)) {
    return failure();
  }

  if (op.getPattern().isGrouped() &&
      (op.getGroupDim() != channels.front() ||
       op.getStaticLoopRanges()[channels.front()] %
               op.getPattern().getGroupSize() !=
           0))
    dropPattern(op, symbols);

  order.append(getReductionOrder(op));
  AffineMap oldFromNew =
      inversePermutation(getLoopMap(op.getContext(), order.size(), order));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap &map : maps)
    map = map.compose(oldFromNew);
  op.setIndexingMapsAttr(Builder(op.getContext()).getAffineMapArrayAttr(maps));
  op.setGroupDim(order.size() - 1);
  return success();
}

/// Makes the frozen `operand`, whose dimensions stand for the loops `from`,
/// have them in the order `to`.
static void transposeParam(OpOperand &operand, ArrayRef<unsigned> from,
                           ArrayRef<unsigned> to, ParamTables &symbols) {
  ParamOp param = getFrozenParam(operand.get(), symbols);
  RankedTensorType type = param.getTensorType();
  auto permutation = llvm::map_to_vector(to, [&](unsigned loop) -> int64_t {
    return llvm::find(from, loop) - from.begin();
  });
  SmallVector<int64_t> shape = applyPermutation(type.getShape(), permutation);
  SmallVector<int64_t> strides =
      applyPermutation(computeStrides(type.getShape()), permutation);

  if (isa<WeightEncodingAttr>(param.getValue()))
    recordExpansion(param);
  SmallVector<char> storage;
  const char *source = getBytes(param.getValue(), storage).data();
  int64_t bytes = getElementBytes(type.getElementType());
  auto copy = [&](auto &self, size_t dim, int64_t offset,
                  char *next) -> char * {
    if (dim == shape.size())
      return std::copy_n(source + offset * bytes, bytes, next);
    for (int64_t index = 0; index < shape[dim]; ++index)
      next = self(self, dim + 1, offset + index * strides[dim], next);
    return next;
  };
  ElementsAttr value = createBlob(
      type.clone(shape), param.getSymName(),
      [&](MutableArrayRef<char> blob) { copy(copy, 0, 0, blob.data()); });
  param.removeLayoutAttr();
  symbols.rewrite(param, value, &operand);
}

void asp::unfoldWindows(RewriterBase &rewriter, MaskedMatmulOp op,
                        ParamTables &symbols) {
  MLIRContext *context = op.getContext();
  MatmulLoops roles = op.classifyLoops();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  unsigned numLoops = maps.front().getNumDims();
  SmallVector<unsigned> weightLoops = getLoops(op.getWeightMap());

  // A weight that changes at run time keeps its order instead.
  SmallVector<unsigned> reduction =
      llvm::filter_to_vector(weightLoops, [&](unsigned loop) {
        return llvm::is_contained(roles.reduction, loop);
      });
  if (isFrozen(op, symbols)) {
    reduction = getReductionOrder(op);
    auto order = llvm::to_vector(
        llvm::concat<unsigned>(roles.batch, roles.features, reduction));
    if (order != weightLoops) {
      transposeParam(op.getWeightMutable(), weightLoops, order, symbols);
      if (op.getMask())
        transposeParam(op.getMaskMutable()[0], weightLoops, order, symbols);
      std::fill_n(maps.begin() + 1, op.getMask() ? 2 : 1,
                  getLoopMap(context, numLoops, order));
    }
  }

  Location loc = op.getLoc();
  rewriter.setInsertionPoint(op);
  auto order = llvm::to_vector(
      llvm::concat<unsigned>(roles.batch, roles.tokens, reduction));
  auto sizes = llvm::map_to_vector(order, [&](unsigned loop) {
    bool isSummed = llvm::is_contained(reduction, loop);
    AffineMap map = isSummed ? maps[1] : maps.back();
    return tensor::getMixedSize(
        rewriter, loc, isSummed ? op.getWeight() : op.getInit(),
        *map.getResultPosition(rewriter.getAffineDimExpr(loop)));
  });
  AffineMap patchMap = getLoopMap(context, numLoops, order);
  op.getInputMutable().assign(buildParallel(
      rewriter, loc, op.getInput(),
      maps.front().compose(inverseAndBroadcastProjectedPermutation(patchMap)),
      tensor::EmptyOp::create(rewriter, loc, sizes,
                              getElementTypeOrSelf(op.getInput())),
      [](OpBuilder &, ValueRange elements) { return elements.front(); }));
  maps.front() = patchMap;
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
}
