//===- QDQLayouts.cpp - Quantisers and ops that move data -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// None of these rewrites changes a result, NaNs aside.
//
//===----------------------------------------------------------------------===//

#include "QDQ.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

static bool isReshape(Operation *op) {
  return isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

ParamOp asp::getReshapedParam(Value tensor, SymbolTableCollection &symbols) {
  while (isReshape(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return getFrozenParam(tensor, symbols);
}

/// What `tensor` is a transpose or a broadcast of.
static std::optional<Access> matchCopy(Value tensor) {
  std::optional<Access> source = getCopySource(Access::getIdentity(tensor));
  return source && source->map.isProjectedPermutation() ? source : std::nullopt;
}

/// Repeats the op that gives `result` from one tensor, on `source` instead.
static Value repeatOn(ImplicitLocOpBuilder &builder, Value result,
                      Value source) {
  Type type = getElementTypeOrSelf(source);
  if (std::optional<Access> copied = matchCopy(result))
    return createGeneric(
               builder, Access{source, copied->map},
               Access::getIdentity(createEmptyLike(builder, result, type)),
               [](ValueRange elements) { return elements.front(); })
        .tensor;
  Operation *view = builder.clone(*result.getDefiningOp());
  view->setOperand(0, source);
  view->getResult(0).setType(cast<ShapedType>(result.getType()).clone(type));
  return view->getResult(0);
}

static Value repeatPadding(ImplicitLocOpBuilder &builder, tensor::PadOp op,
                           Value source, Value filler) {
  return tensor::PadOp::create(
      builder, op.getResultType().clone(filler.getType()), source,
      op.getMixedLowPad(), op.getMixedHighPad(), filler);
}

static std::optional<float> getConstantFloat(Value scalar) {
  FloatAttr value;
  if (!scalar || !matchPattern(scalar, m_Constant(&value)))
    return std::nullopt;
  return static_cast<float>(value.getValueAsDouble());
}

static Value createCode(ImplicitLocOpBuilder &builder, const Grid &grid,
                        float code) {
  Type type = grid.getStorageType();
  if (!type.isInteger())
    return arith::ConstantOp::create(builder, builder.getFloatAttr(type, code));
  APInt bits(64, static_cast<int64_t>(code), /*isSigned=*/true);
  return arith::ConstantOp::create(
      builder,
      builder.getIntegerAttr(type, bits.trunc(type.getIntOrFloatBitWidth())));
}

static void replaceWithCast(PatternRewriter &rewriter, Operation *op,
                            Value value) {
  rewriter.replaceOp(op, rewriter.createOrFold<tensor::CastOp>(
                             op->getLoc(), op->getResult(0).getType(), value));
}

//===----------------------------------------------------------------------===//
// Dequantisers move down
//===----------------------------------------------------------------------===//

/// The map of `grid` after `op`, if no dimension with scales is merged with
/// another that has several elements.
static AffineMap collapseMap(const Grid &grid, tensor::CollapseShapeOp op) {
  SmallVector<AffineExpr> dims;
  for (auto [index, group] : llvm::enumerate(op.getReassociationIndices()))
    for (int64_t dim : group) {
      if (grid.map.isFunctionOfDim(dim) &&
          llvm::any_of(group, [&](int64_t other) {
            return other != dim && op.getSrcType().getDimSize(other) != 1;
          }))
        return {};
      dims.push_back(getAffineDimExpr(index, op.getContext()));
    }
  if (std::ssize(dims) != op.getSrcType().getRank())
    return {};
  AffineMap map =
      grid.map.replaceDimsAndSymbols(dims, {}, op.getResultType().getRank(), 0);
  return grid.isBlocked() || !map.isProjectedPermutation() ? AffineMap() : map;
}

/// Splits the scales of `grid` as `op` splits its source, if sizes are static.
static LogicalResult expandGrid(ImplicitLocOpBuilder &builder, Grid &grid,
                                tensor::ExpandShapeOp op) {
  if (grid.isBlocked())
    return failure();
  SmallVector<unsigned> dims;
  SmallVector<int64_t> shape;
  SmallVector<ReassociationIndices> groups;
  SmallVector<ReassociationIndices> splits = op.getReassociationIndices();
  for (unsigned result : llvm::seq(grid.map.getNumResults())) {
    groups.emplace_back();
    for (int64_t dim : splits[grid.map.getDimPosition(result)]) {
      groups.back().push_back(std::ssize(dims));
      dims.push_back(dim);
      shape.push_back(op.getResultType().getDimSize(dim));
    }
  }
  if (dims.size() != groups.size()) {
    for (Value tensor : {grid.scale, grid.zeroPoint})
      if (ShapedType::isDynamicShape(shape) ||
          (tensor && !cast<ShapedType>(tensor.getType()).hasStaticShape()))
        return failure();
    for (Value *tensor : {&grid.scale, &grid.zeroPoint})
      if (*tensor)
        *tensor = tensor::ExpandShapeOp::create(
            builder, cast<ShapedType>(tensor->getType()).clone(shape), *tensor,
            groups);
  }
  grid.map = Access::getIdentity(op.getResult()).map.getSubMap(dims);
  return success();
}

namespace {
/// view(dequantize(q)) is dequantize(view(q)), if the scales can follow the
/// data. They follow a transpose, a broadcast and most reshapes, and one scale
/// follows a slice too. Padding with zeros becomes padding with the zero point.
struct SinkDequantize : QDQPattern<DequantizeOp> {
  using QDQPattern::QDQPattern;

  /// Applies `user` to the codes, and updates `grid` to match.
  Value moveCodes(ImplicitLocOpBuilder &builder, DequantizeOp op,
                  Operation *user, Grid &grid) const {
    Value result = user->getResult(0);
    bool isPerTensor = grid.map.getNumResults() == 0;
    std::optional<Access> copied = matchCopy(result);
    if (copied ? copied->tensor != op.getResult()
               : user->getOperand(0) != op.getResult())
      return {};
    // A constant is dequantised now, unless a product will want its codes.
    if (!isReshape(user) && getConstantTensor(op.getInput(), symbols))
      return {};

    if (auto pad = dyn_cast<tensor::PadOp>(user)) {
      if (!isPerTensor ||
          getConstantFloat(pad.getConstantPaddingValue()) != 0.0f)
        return {};
      std::optional<UniformGrid> known = UniformGrid::get(grid, symbols);
      Value filler =
          known || !grid.zeroPoint
              ? createCode(builder, grid, known ? known->zeroPoint : 0)
              : tensor::ExtractOp::create(builder, grid.zeroPoint,
                                          ValueRange());
      return repeatPadding(builder, pad, op.getInput(), filler);
    }

    if (copied) {
      grid.map = grid.map.compose(copied->map);
    } else if (isPerTensor) {
      if (!isReshape(user) &&
          !isa<tensor::CastOp, tensor::ExtractSliceOp>(user))
        return {};
    } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(user)) {
      grid.map = collapseMap(grid, collapse);
    } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(user);
               !expand || failed(expandGrid(builder, grid, expand))) {
      return {};
    }
    return grid.map ? repeatOn(builder, result, op.getInput()) : Value();
  }

  LogicalResult matchAndRewrite(DequantizeOp op,
                                PatternRewriter &rewriter) const override {
    for (Operation *user : op->getUsers()) {
      if (user->getNumResults() != 1 ||
          !isa<RankedTensorType>(user->getResult(0).getType()))
        continue;
      ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
      builder.setInsertionPoint(user);
      Grid grid = op.getGrid();
      if (Value codes = moveCodes(builder, op, user, grid)) {
        rewriter.setInsertionPoint(user);
        replaceWithCast(rewriter, user,
                        DequantizeOp::create(builder, codes, grid));
        return success();
      }
    }
    return failure();
  }
};

//===----------------------------------------------------------------------===//
// Quantisers move up
//===----------------------------------------------------------------------===//

/// quantize(f(x)) is f(quantize(x)) for a reshape, a transpose, padding, a
/// concatenation or a maximum over windows, if there is one positive scale and
/// nothing else uses f(x).
struct HoistQuantize : QDQPattern<QuantizeOp> {
  using QDQPattern::QDQPattern;

  /// The operand of which `op` takes maxima, starting from a constant.
  static OpOperand *matchMaxPool(linalg::LinalgOp op) {
    if (!op.hasPureTensorSemantics() || op.getNumReductionLoops() == 0 ||
        !llvm::hasSingleElement(op.getBlock()->without_terminator()))
      return nullptr;
    Operation *max =
        op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
    if (!isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(max))
      return nullptr;
    for (OpOperand *input : op.getDpsInputOperands())
      if (!op.isScalar(input) &&
          llvm::is_contained(max->getOperands(),
                             op.getMatchingBlockArgument(input)) &&
          llvm::is_contained(max->getOperands(),
                             op.getRegionOutputArgs().front()))
        return input;
    return nullptr;
  }

  static Value poolCodes(ImplicitLocOpBuilder &builder, linalg::LinalgOp op,
                         const Grid &grid, const UniformGrid &known) {
    OpOperand *source = matchMaxPool(op);
    auto fill = op.getDpsInits().front().getDefiningOp<linalg::FillOp>();
    std::optional<float> start =
        fill ? getConstantFloat(fill.getInputs().front()) : std::nullopt;
    if (!source || !start || !grid.codeType.isInteger())
      return {};

    SmallVector<Access> inputs;
    for (OpOperand *input : op.getDpsInputOperands())
      inputs.push_back(
          {input == source
               ? QuantizeOp::create(builder, input->get(), grid).getResult()
               : input->get(),
           op.getMatchingIndexingMap(input)});
    Value empty =
        createEmptyLike(builder, fill.getResult(0), grid.getStorageType());
    Value init =
        linalg::FillOp::create(
            builder, createCode(builder, grid, known.quantize(*start)), empty)
            .getResult(0);
    return createGeneric(
               builder, inputs, {init, op.getIndexingMapsArray().back()},
               [&](ValueRange x) -> Value {
                 Value code = x[source->getOperandNumber()];
                 if (grid.isUnsigned())
                   return arith::MaxUIOp::create(builder, code, x.back());
                 return arith::MaxSIOp::create(builder, code, x.back());
               })
        .tensor;
  }

  static Value computeOnCodes(ImplicitLocOpBuilder &builder, Value result,
                              const Grid &grid, const UniformGrid &known) {
    Operation *op = result.getDefiningOp();
    auto quantize = [&](Value tensor) -> Value {
      return QuantizeOp::create(builder, tensor, grid);
    };
    if (isReshape(op))
      return repeatOn(builder, result, quantize(op->getOperand(0)));
    if (std::optional<Access> copied = matchCopy(result))
      return copied->map.isPermutation()
                 ? repeatOn(builder, result, quantize(copied->tensor))
                 : Value();
    if (auto concat = dyn_cast<tensor::ConcatOp>(op))
      return tensor::ConcatOp::create(
          builder, concat.getDim(),
          llvm::map_to_vector(concat.getInputs(), quantize));
    if (auto pad = dyn_cast<tensor::PadOp>(op)) {
      std::optional<float> filler =
          getConstantFloat(pad.getConstantPaddingValue());
      return filler ? repeatPadding(
                          builder, pad, quantize(pad.getSource()),
                          createCode(builder, grid, known.quantize(*filler)))
                    : Value();
    }
    auto pool = dyn_cast<linalg::LinalgOp>(op);
    return pool ? poolCodes(builder, pool, grid, known) : Value();
  }

  LogicalResult matchAndRewrite(QuantizeOp op,
                                PatternRewriter &rewriter) const override {
    Operation *producer = op.getInput().getDefiningOp();
    std::optional<UniformGrid> known = UniformGrid::get(op.getGrid(), symbols);
    if (!known || !producer || producer->getNumResults() != 1 ||
        !getOnlyDataUser(op.getInput()))
      return failure();
    ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
    Value codes = computeOnCodes(builder, op.getInput(), op.getGrid(), *known);
    if (codes)
      replaceWithCast(rewriter, op, codes);
    return success(codes != nullptr);
  }
};
} // namespace

void asp::populateQDQLayoutPatterns(RewritePatternSet &patterns,
                                    SymbolTableCollection &symbols) {
  patterns.add<HoistQuantize, SinkDequantize>(patterns.getContext(), symbols);
}
