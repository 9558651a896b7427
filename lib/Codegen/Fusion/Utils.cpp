//===- Utils.cpp - Helpers for forming kernels ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::asp;

bool asp::isKernelFloat(Type type) {
  return isa<Float32Type, Float16Type, BFloat16Type>(type);
}

AffineMap asp::getLoopMap(MLIRContext *context, unsigned numLoops,
                          ArrayRef<unsigned> loops) {
  return AffineMap::getMultiDimMapWithTargets(numLoops, loops, context);
}

SmallVector<unsigned> asp::getLoops(AffineMap map) {
  return llvm::map_to_vector(map.getResults(), [](AffineExpr expr) {
    return cast<AffineDimExpr>(expr).getPosition();
  });
}

Value asp::buildParallel(OpBuilder &builder, Location loc, ValueRange inputs,
                         ArrayRef<AffineMap> inputMaps, Value init,
                         function_ref<Value(OpBuilder &, ValueRange)> body) {
  int64_t rank = cast<ShapedType>(init.getType()).getRank();
  SmallVector<AffineMap> maps(inputMaps);
  maps.push_back(builder.getMultiDimIdentityMap(rank));
  SmallVector<utils::IteratorType> iterators(rank,
                                             utils::IteratorType::parallel);
  auto generic = linalg::GenericOp::create(
      builder, loc, init.getType(), inputs, init, maps, iterators,
      [&](OpBuilder &nested, Location, ValueRange elements) {
        linalg::YieldOp::create(nested, loc,
                                body(nested, elements.drop_back()));
      });
  return generic.getResult(0);
}

Value asp::buildElementwise(OpBuilder &builder, Location loc, ValueRange inputs,
                            Type elementType,
                            function_ref<Value(OpBuilder &, ValueRange)> body) {
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, loc, inputs.front());
  SmallVector<AffineMap> maps(inputs.size(),
                              builder.getMultiDimIdentityMap(sizes.size()));
  Value init = tensor::EmptyOp::create(builder, loc, sizes, elementType);
  return buildParallel(builder, loc, inputs, maps, init, body);
}

Value asp::buildTranspose(OpBuilder &builder, Location loc, Value tensor,
                          ArrayRef<unsigned> from, ArrayRef<unsigned> to) {
  if (from == to)
    return tensor;
  SmallVector<OpFoldResult> sizes(to.size());
  SmallVector<unsigned> positions;
  for (auto [dim, loop] : llvm::enumerate(from)) {
    positions.push_back(llvm::find(to, loop) - to.begin());
    sizes[positions.back()] = tensor::getMixedSize(builder, loc, tensor, dim);
  }
  Value init = tensor::EmptyOp::create(builder, loc, sizes,
                                       getElementTypeOrSelf(tensor));
  return buildParallel(
      builder, loc, tensor,
      getLoopMap(builder.getContext(), to.size(), positions), init,
      [](OpBuilder &, ValueRange elements) { return elements.front(); });
}

Value asp::changeResult(RewriterBase &rewriter, DestinationStyleOpInterface op,
                        Value init, function_ref<Value(Value)> restore) {
  Value result = op->getResult(0);
  Type oldType = result.getType();
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
  op.setDpsInitOperand(0, init);
  result.setType(init.getType());
  rewriter.setInsertionPointAfter(op);
  Value restored = rewriter.createOrFold<tensor::CastOp>(op.getLoc(), oldType,
                                                         restore(result));
  for (OpOperand *use : uses)
    use->set(restored);
  return restored;
}

Value asp::transposeResult(RewriterBase &rewriter,
                           DestinationStyleOpInterface op,
                           ArrayRef<unsigned> from, ArrayRef<unsigned> to) {
  if (from == to)
    return op->getResult(0);
  Location loc = op.getLoc();
  Value init = op.getDpsInits().front();
  rewriter.setInsertionPoint(op);
  auto sizes = llvm::map_to_vector(to, [&](unsigned loop) {
    return tensor::getMixedSize(rewriter, loc, init,
                                llvm::find(from, loop) - from.begin());
  });
  return changeResult(
      rewriter, op,
      tensor::EmptyOp::create(rewriter, loc, sizes, getElementTypeOrSelf(init)),
      [&](Value result) {
        return buildTranspose(rewriter, loc, result, to, from);
      });
}

Value asp::buildFloatCast(OpBuilder &builder, Location loc, Value value,
                          Type elementType) {
  Type sourceType = getElementTypeOrSelf(value);
  if (sourceType == elementType)
    return value;
  if (isa<TensorType>(value.getType()))
    return buildElementwise(builder, loc, value, elementType,
                            [&](OpBuilder &nested, ValueRange elements) {
                              return buildFloatCast(
                                  nested, loc, elements.front(), elementType);
                            });

  unsigned from = sourceType.getIntOrFloatBitWidth();
  unsigned to = elementType.getIntOrFloatBitWidth();
  if (from < to)
    return arith::ExtFOp::create(builder, loc, elementType, value);
  if (from == to)
    value = arith::ExtFOp::create(builder, loc, builder.getF32Type(), value);
  return arith::TruncFOp::create(builder, loc, elementType, value);
}

Value asp::inlineBody(OpBuilder &builder, Block &block, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    builder.clone(op, mapping);
  return mapping.lookupOrDefault(block.getTerminator()->getOperand(0));
}

bool asp::isParallel(linalg::GenericOp op) {
  return op && op.getNumResults() == 1 && op.isAllParallelLoops() &&
         op.getIndexingMapsArray().back().isPermutation() &&
         !op.payloadUsesValueFromOperand(op.getDpsInitOperand(0));
}

AffineMap asp::getCopyMap(linalg::GenericOp op) {
  if (!isParallel(op) || op.getNumDpsInputs() != 1 ||
      !isa<RankedTensorType>(op.getInputs().front().getType()))
    return {};
  Block *body = op.getBody();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!body->without_terminator().empty() ||
      body->getTerminator()->getOperand(0) != body->getArgument(0))
    return {};
  return maps.front().compose(inversePermutation(maps.back()));
}
