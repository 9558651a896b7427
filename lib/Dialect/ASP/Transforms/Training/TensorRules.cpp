//===- TensorRules.cpp - Differentiates ops that move elements ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::tensor;

static SmallVector<OpFoldResult> getSizes(ImplicitLocOpBuilder &builder,
                                          Value tensor) {
  return getMixedSizes(builder, builder.getLoc(), tensor);
}

static Value createZerosLike(ImplicitLocOpBuilder &builder, Value tensor) {
  Value empty = createEmptyLike(builder, tensor, getElementTypeOrSelf(tensor));
  return createFilled(builder, Access::getIdentity(empty), 0).tensor;
}

/// Gives `part` the gradient of the block at `offsets` that it became in
/// `whole`.
static void addBlock(ImplicitLocOpBuilder &builder, Gradients &gradients,
                     Value part, Value whole, ArrayRef<OpFoldResult> offsets) {
  SmallVector<OpFoldResult> strides(offsets.size(), builder.getIndexAttr(1));
  gradients.add(builder, part,
                ExtractSliceOp::create(builder, gradients.get(whole), offsets,
                                       getSizes(builder, part), strides));
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, CastOp op,
                           Gradients &gradients) {
  gradients.add(builder, op.getSource(), gradients.get(op));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, ExpandShapeOp op,
                           Gradients &gradients) {
  gradients.add(builder, op.getSrc(),
                CollapseShapeOp::create(builder, gradients.get(op),
                                        op.getReassociationIndices()));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, CollapseShapeOp op,
                           Gradients &gradients) {
  gradients.add(builder, op.getSrc(),
                ExpandShapeOp::create(builder, op.getSrcType(),
                                      gradients.get(op),
                                      op.getReassociationIndices(),
                                      getSizes(builder, op.getSrc())));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, ReshapeOp op,
                           Gradients &gradients) {
  Value source = op.getSource();
  if (!isa<RankedTensorType>(source.getType()))
    return refuse(op) << ": its source has no rank";
  SmallVector<Value> sizes = getValueOrCreateConstantIndexOp(
      builder, op.getLoc(), getSizes(builder, source));
  Value shape = FromElementsOp::create(
      builder, RankedTensorType::get(std::ssize(sizes), builder.getIndexType()),
      sizes);
  gradients.add(
      builder, source,
      ReshapeOp::create(builder, source.getType(), gradients.get(op), shape));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, ExtractSliceOp op,
                           Gradients &gradients) {
  gradients.add(builder, op.getSource(),
                InsertSliceOp::create(builder, gradients.get(op),
                                      createZerosLike(builder, op.getSource()),
                                      op.getMixedOffsets(), op.getMixedSizes(),
                                      op.getMixedStrides()));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, InsertSliceOp op,
                           Gradients &gradients) {
  gradients.add(builder, op.getSource(),
                ExtractSliceOp::create(builder, op.getSourceType(),
                                       gradients.get(op), op.getMixedOffsets(),
                                       op.getMixedSizes(),
                                       op.getMixedStrides()));
  gradients.add(
      builder, op.getDest(),
      InsertSliceOp::create(builder, createZerosLike(builder, op.getSource()),
                            gradients.get(op), op.getMixedOffsets(),
                            op.getMixedSizes(), op.getMixedStrides()));
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, PadOp op,
                           Gradients &gradients) {
  Value padding = op.getConstantPaddingValue();
  if (!padding || gradients.isNeeded(padding))
    return refuse(op) << ": it does not pad with a constant";
  addBlock(builder, gradients, op.getSource(), op, op.getMixedLowPad());
  return success();
}

static LogicalResult apply(ImplicitLocOpBuilder &builder, ConcatOp op,
                           Gradients &gradients) {
  SmallVector<OpFoldResult> offsets(op.getRank(), builder.getIndexAttr(0));
  Value offset = arith::ConstantIndexOp::create(builder, 0);
  for (Value input : op.getInputs()) {
    offsets[op.getDim()] = getAsOpFoldResult(offset);
    addBlock(builder, gradients, input, op, offsets);
    offset = builder.createOrFold<arith::AddIOp>(
        offset, builder.createOrFold<DimOp>(input, op.getDim()));
  }
  return success();
}

template <typename... OpTys>
static void attachRules(MLIRContext *context) {
  (OpTys::template attachInterface<RuleModel<OpTys, apply>>(*context), ...);
}

void asp::registerTensorRules(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, TensorDialect *) {
    attachRules<CastOp, CollapseShapeOp, ConcatOp, ExpandShapeOp,
                ExtractSliceOp, InsertSliceOp, PadOp, ReshapeOp>(context);
  });
}
