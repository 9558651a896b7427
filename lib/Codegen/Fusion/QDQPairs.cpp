//===- QDQPairs.cpp - Folds of neighbouring quantisers --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QDQ.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

std::optional<UniformGrid> UniformGrid::get(const Grid &grid,
                                            SymbolTableCollection &symbols) {
  std::optional<GridValues> values = GridValues::get(grid, symbols);
  if (grid.map.getNumResults() != 0 || !values || !values->hasPositiveScales())
    return std::nullopt;
  return UniformGrid{values->scales.front(), values->zeroPoints.front(),
                     getCodeRange(grid)};
}

float UniformGrid::quantize(float real) const {
  sparse_opt::quantize({&real, 1}, sparse_opt::ScaleLayout::perTensor(1),
                       {&scale, 1}, {&zeroPoint, 1}, range);
  return real;
}

/// Whether quantising on `grid` recovers every code that `op` dequantises.
static bool recoversCodes(const Grid &grid, DequantizeOp op,
                          SymbolTableCollection &symbols) {
  // Narrower floats cannot tell all codes apart, and larger scales overflow.
  constexpr float kMaxScale = 1e30f;
  Grid other = op.getGrid();
  std::optional<GridValues> values = GridValues::get(grid, symbols);
  return op.getType().getElementType().isF32() &&
         grid.codeType == other.codeType && grid.map == other.map && values &&
         values->hasPositiveScales() &&
         llvm::all_of(values->scales, [](float x) { return x < kMaxScale; }) &&
         values == GridValues::get(other, symbols);
}

namespace {
/// quantize(dequantize(q)) is q, if both have one grid with positive scales.
struct CancelPair : QDQPattern<QuantizeOp> {
  using QDQPattern::QDQPattern;

  LogicalResult matchAndRewrite(QuantizeOp op,
                                PatternRewriter &rewriter) const override {
    auto source = op.getInput().getDefiningOp<DequantizeOp>();
    if (!source || (op.getNarrow() && !source.getNarrow()) ||
        !recoversCodes(op.getGrid(), source, symbols))
      return failure();
    rewriter.replaceOp(op, source.getInput());
    return success();
  }
};

/// quantize(dequantize(quantize(x))) is quantize(x) within one step, if the
/// inner pair has one grid that is at least as fine and as wide as the outer.
struct MergePairs : QDQPattern<QuantizeOp> {
  using QDQPattern::QDQPattern;

  LogicalResult matchAndRewrite(QuantizeOp op,
                                PatternRewriter &rewriter) const override {
    auto middle = op.getInput().getDefiningOp<DequantizeOp>();
    auto first =
        middle ? middle.getInput().getDefiningOp<QuantizeOp>() : nullptr;
    // With other users the inner pair would stay, and nothing be saved.
    if (!first || !first->hasOneUse() || !middle->hasOneUse() ||
        !first.getCodeType().isInteger() || !op.getCodeType().isInteger() ||
        first.getInput().getType() != middle.getType() ||
        !recoversCodes(first.getGrid(), middle, symbols))
      return failure();
    std::optional<UniformGrid> inner =
                                   UniformGrid::get(first.getGrid(), symbols),
                               outer = UniformGrid::get(op.getGrid(), symbols);
    if (!inner || !outer || inner->scale > outer->scale ||
        outer->quantize(inner->dequantize(inner->range.lowest)) !=
            outer->range.lowest ||
        outer->quantize(inner->dequantize(inner->range.highest)) !=
            outer->range.highest)
      return failure();
    rewriter.modifyOpInPlace(
        op, [&] { op.getInputMutable().assign(first.getInput()); });
    return success();
  }
};

/// quantize(clamp(x)) is quantize(x), if the bounds themselves saturate. For a
/// ReLU that takes a positive scale, and the lowest code as the zero point.
struct AbsorbClamp : QDQPattern<QuantizeOp> {
  using QDQPattern::QDQPattern;

  /// What `value` clamps to a bound that saturates `grid`, or null.
  static Value skipClamp(Value value, const UniformGrid &grid) {
    Operation *op = value.getDefiningOp();
    bool isLower = isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(op);
    if (!isLower && !isa_and_present<arith::MinimumFOp, arith::MinNumFOp>(op))
      return {};
    for (unsigned side : {0, 1}) {
      FloatAttr bound;
      if (matchPattern(op->getOperand(side), m_Constant(&bound)) &&
          !bound.getValue().isNaN() &&
          grid.quantize(static_cast<float>(bound.getValueAsDouble())) ==
              (isLower ? grid.range.lowest : grid.range.highest))
        return op->getOperand(1 - side);
    }
    return {};
  }

  LogicalResult matchAndRewrite(QuantizeOp op,
                                PatternRewriter &rewriter) const override {
    linalg::LinalgOp clamp = getElementwiseProducer(op.getInput());
    std::optional<UniformGrid> grid = UniformGrid::get(op.getGrid(), symbols);
    if (!clamp || clamp->getNumResults() != 1 || !grid)
      return failure();
    Value value = clamp.getBlock()->getTerminator()->getOperand(0);
    while (Value unclamped = skipClamp(value, *grid))
      value = unclamped;

    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getOwner() != clamp.getBlock())
      return failure();
    OpOperand *source = clamp.getMatchingOpOperand(argument);
    if (source->get().getType() != op.getInput().getType() ||
        clamp.getMatchingIndexingMap(source) !=
            clamp.getIndexingMapsArray().back())
      return failure();
    rewriter.modifyOpInPlace(
        op, [&] { op.getInputMutable().assign(source->get()); });
    return success();
  }
};
} // namespace

void asp::populateQDQPairPatterns(RewritePatternSet &patterns,
                                  SymbolTableCollection &symbols) {
  patterns.add<AbsorbClamp, CancelPair, MergePairs>(patterns.getContext(),
                                                    symbols);
}
