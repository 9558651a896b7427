//===- TensorToGeneric.cpp - Data movement as generics --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Kernels see only whole, dense buffers, so an op that slices or assembles a
// tensor computes each element of its result from that element's indices.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

/// Replaces `op` by a generic whose elements `body` computes from their
/// indices. `inputs` have the result's shape.
static LogicalResult
replaceByIndices(PatternRewriter &rewriter, Operation *op, ValueRange inputs,
                 ArrayRef<OpFoldResult> sizes,
                 function_ref<Value(ImplicitLocOpBuilder &, ValueRange indices,
                                    ValueRange elements)>
                     body) {
  Location loc = op->getLoc();
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  SmallVector<Value> dynamicSizes;
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (type.isDynamicDim(dim))
      dynamicSizes.push_back(
          getValueOrCreateConstantIndexOp(rewriter, loc, size));
  Value init = tensor::EmptyOp::create(rewriter, loc, type, dynamicSizes);

  SmallVector<AffineMap> maps(inputs.size(),
                              rewriter.getMultiDimIdentityMap(type.getRank()));
  rewriter.replaceOp(
      op, buildParallel(rewriter, loc, inputs, maps, init,
                        [&](OpBuilder &nested, ValueRange elements) {
                          ImplicitLocOpBuilder builder(loc, nested);
                          SmallVector<Value> indices;
                          for (int64_t dim = 0; dim < type.getRank(); ++dim)
                            indices.push_back(
                                linalg::IndexOp::create(builder, dim));
                          return body(builder, indices, elements);
                        }));
  return success();
}

/// As above, for an op that has no inputs to map and knows its result's shape.
static LogicalResult replaceByIndices(
    PatternRewriter &rewriter, Operation *op,
    function_ref<Value(ImplicitLocOpBuilder &, ValueRange indices)> body) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  ReifiedRankedShapedTypeDims shapes;
  if (type.hasStaticShape())
    shapes.push_back(getAsIndexOpFoldResult(op->getContext(), type.getShape()));
  else if (failed(reifyResultShapes(rewriter, op, shapes)))
    return failure();
  return replaceByIndices(rewriter, op, {}, shapes.front(),
                          [&](ImplicitLocOpBuilder &builder, ValueRange indices,
                              ValueRange) { return body(builder, indices); });
}

static Value getIndex(ImplicitLocOpBuilder &builder, OpFoldResult index) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), index);
}

namespace {
/// Where a tensor lies in a larger one, along one dimension of the larger.
struct Placement {
  OpFoldResult offset, size, stride;
  /// Whether the smaller tensor lacks this dimension.
  bool dropped = false;
};
} // namespace

/// The element at `indices` once `source` is placed over `background`.
/// Dimensions without a placement are covered whole.
static Value overlay(ImplicitLocOpBuilder &builder, ValueRange indices,
                     Value source,
                     ArrayRef<std::optional<Placement>> placements,
                     Value background) {
  if (llvm::is_contained(cast<ShapedType>(source.getType()).getShape(), 0))
    return background;

  Value zero = arith::ConstantIndexOp::create(builder, 0);
  Value inside = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
  auto require = [&](arith::CmpIPredicate predicate, Value lhs, Value rhs) {
    inside = builder.createOrFold<arith::AndIOp>(
        inside, builder.createOrFold<arith::CmpIOp>(predicate, lhs, rhs));
  };
  SmallVector<Value> sourceIndices;
  for (auto [index, placement] : llvm::zip_equal(indices, placements)) {
    if (!placement) {
      sourceIndices.push_back(index);
      continue;
    }
    Value stride = getIndex(builder, placement->stride);
    Value distance = builder.createOrFold<arith::SubIOp>(
        index, getIndex(builder, placement->offset));
    Value position = builder.createOrFold<arith::DivSIOp>(distance, stride);
    require(arith::CmpIPredicate::eq,
            builder.createOrFold<arith::RemSIOp>(distance, stride), zero);
    // As an unsigned number, a negative position is too large.
    require(arith::CmpIPredicate::ult, position,
            getIndex(builder, placement->size));
    if (!placement->dropped)
      sourceIndices.push_back(position);
  }

  // Payloads do not branch, so a point outside reads an element too.
  for (Value &index : sourceIndices)
    index = builder.createOrFold<arith::SelectOp>(inside, index, zero);
  Value element = tensor::ExtractOp::create(builder, source, sourceIndices);
  return builder.createOrFold<arith::SelectOp>(inside, element, background);
}

static LogicalResult lowerExtractSlice(tensor::ExtractSliceOp op,
                                       PatternRewriter &rewriter) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  return replaceByIndices(
      rewriter, op, [&](ImplicitLocOpBuilder &builder, ValueRange indices) {
        SmallVector<Value> sourceIndices;
        auto next = indices.begin();
        for (auto [dim, offset, stride] :
             llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
          Value index = getIndex(builder, offset);
          if (!dropped.test(dim))
            index = builder.createOrFold<arith::AddIOp>(
                builder.createOrFold<arith::MulIOp>(*next++,
                                                    getIndex(builder, stride)),
                index);
          sourceIndices.push_back(index);
        }
        return tensor::ExtractOp::create(builder, op.getSource(),
                                         sourceIndices);
      });
}

static LogicalResult lowerInsertSlice(tensor::InsertSliceOp op,
                                      PatternRewriter &rewriter) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  SmallVector<std::optional<Placement>> placements;
  for (auto [dim, offset, size, stride] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides()))
    placements.push_back(Placement{offset, size, stride, dropped.test(dim)});
  return replaceByIndices(
      rewriter, op, op.getDest(),
      tensor::getMixedSizes(rewriter, op.getLoc(), op.getDest()),
      [&](ImplicitLocOpBuilder &builder, ValueRange indices, ValueRange dest) {
        return overlay(builder, indices, op.getSource(), placements,
                       dest.front());
      });
}

static LogicalResult lowerPad(tensor::PadOp op, PatternRewriter &rewriter) {
  llvm::SmallBitVector padded = op.getPaddedDims();
  SmallVector<std::optional<Placement>> placements(padded.size());
  for (unsigned dim : padded.set_bits())
    placements[dim] = {
        op.getMixedLowPad()[dim],
        tensor::getMixedSize(rewriter, op.getLoc(), op.getSource(), dim),
        rewriter.getIndexAttr(1)};
  return replaceByIndices(
      rewriter, op, [&](ImplicitLocOpBuilder &builder, ValueRange indices) {
        return overlay(builder, indices, op.getSource(), placements,
                       inlineBody(builder, op.getRegion().front(), indices));
      });
}

static LogicalResult lowerConcat(tensor::ConcatOp op,
                                 PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  SmallVector<Placement> parts;
  Value offset = arith::ConstantIndexOp::create(rewriter, loc, 0);
  for (Value input : op.getInputs()) {
    Value size = rewriter.createOrFold<tensor::DimOp>(loc, input, op.getDim());
    parts.push_back({offset, size, rewriter.getIndexAttr(1)});
    offset = rewriter.createOrFold<arith::AddIOp>(loc, offset, size);
  }
  return replaceByIndices(
      rewriter, op, [&](ImplicitLocOpBuilder &builder, ValueRange indices) {
        Value element = arith::ConstantOp::create(
            builder, builder.getZeroAttr(op.getType().getElementType()));
        SmallVector<std::optional<Placement>> placements(indices.size());
        for (auto [input, part] : llvm::zip_equal(op.getInputs(), parts)) {
          placements[op.getDim()] = part;
          element = overlay(builder, indices, input, placements, element);
        }
        return element;
      });
}

static LogicalResult lowerInsert(tensor::InsertOp op,
                                 PatternRewriter &rewriter) {
  return replaceByIndices(
      rewriter, op, op.getDest(),
      tensor::getMixedSizes(rewriter, op.getLoc(), op.getDest()),
      [&](ImplicitLocOpBuilder &builder, ValueRange indices, ValueRange dest) {
        Value element = op.getScalar();
        for (auto [index, target] : llvm::zip_equal(indices, op.getIndices())) {
          Value matches = arith::CmpIOp::create(
              builder, arith::CmpIPredicate::eq, index, target);
          element =
              arith::SelectOp::create(builder, matches, element, dest.front());
        }
        return element;
      });
}

/// The row-major position of `indices` in a space of the given sizes.
static Value linearize(ImplicitLocOpBuilder &builder, ValueRange indices,
                       ArrayRef<OpFoldResult> sizes) {
  Value position = arith::ConstantIndexOp::create(builder, 0);
  for (auto [index, size] : llvm::zip_equal(indices, sizes))
    position = builder.createOrFold<arith::AddIOp>(
        builder.createOrFold<arith::MulIOp>(position, getIndex(builder, size)),
        index);
  return position;
}

static LogicalResult lowerFromElements(tensor::FromElementsOp op,
                                       PatternRewriter &rewriter) {
  if (op.getElements().empty()) {
    rewriter.replaceOpWithNewOp<tensor::EmptyOp>(op, op.getType(),
                                                 ValueRange());
    return success();
  }
  return replaceByIndices(
      rewriter, op, [&](ImplicitLocOpBuilder &builder, ValueRange indices) {
        Value position = linearize(
            builder, indices,
            getAsIndexOpFoldResult(op.getContext(), op.getType().getShape()));
        Value result = op.getElements().back();
        for (auto [number, element] :
             llvm::enumerate(op.getElements().drop_back())) {
          Value matches = arith::CmpIOp::create(
              builder, arith::CmpIPredicate::eq, position,
              arith::ConstantIndexOp::create(builder, number));
          result = arith::SelectOp::create(builder, matches, element, result);
        }
        return result;
      });
}

static LogicalResult lowerGenerate(tensor::GenerateOp op,
                                   PatternRewriter &rewriter) {
  return replaceByIndices(
      rewriter, op, [&](ImplicitLocOpBuilder &builder, ValueRange indices) {
        return inlineBody(builder, op.getBody().front(), indices);
      });
}

static LogicalResult lowerSplat(tensor::SplatOp op, PatternRewriter &rewriter) {
  return replaceByIndices(
      rewriter, op,
      [&](ImplicitLocOpBuilder &, ValueRange) { return op.getInput(); });
}

/// A reshape is free once it is spelled as a collapse and an expansion.
static LogicalResult lowerReshape(tensor::ReshapeOp op,
                                  PatternRewriter &rewriter) {
  auto sourceType = dyn_cast<RankedTensorType>(op.getSource().getType());
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!sourceType || !type || sourceType.getRank() == 0 || type.getRank() == 0)
    return failure();

  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  SmallVector<Value> dynamicSizes;
  for (int64_t dim = 0; dim < type.getRank(); ++dim) {
    if (!type.isDynamicDim(dim))
      continue;
    Value index = arith::ConstantIndexOp::create(builder, dim);
    dynamicSizes.push_back(getValueOrCreateCastToIndexLike(
        builder, op.getLoc(), builder.getIndexType(),
        builder.createOrFold<tensor::ExtractOp>(op.getShape(), index)));
  }
  auto allDims = [](RankedTensorType type) {
    return SmallVector<ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  Value flat = builder.createOrFold<tensor::CollapseShapeOp>(
      op.getSource(), allDims(sourceType));
  flat = builder.createOrFold<tensor::CastOp>(
      tensor::CollapseShapeOp::inferCollapsedType(type, allDims(type)), flat);
  rewriter.replaceOpWithNewOp<tensor::ExpandShapeOp>(
      op, type, flat, allDims(type),
      getMixedValues(type.getShape(), dynamicSizes, builder));
  return success();
}

void asp::populateTensorToGenericPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerConcat)
      .add(lowerExtractSlice)
      .add(lowerFromElements)
      .add(lowerGenerate)
      .add(lowerInsert)
      .add(lowerInsertSlice)
      .add(lowerPad)
      .add(lowerReshape)
      .add(lowerSplat);
}
