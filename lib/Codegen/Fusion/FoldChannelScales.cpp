//===- FoldChannelScales.cpp - Folds batch normalisation into weights -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A step after a product is recognised by evaluating its payload, for each
// channel, on a line `slope * sum + offset` instead of a number.
//
//===----------------------------------------------------------------------===//

#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::asp {
#define GEN_PASS_DEF_FOLDCHANNELSCALESPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// `slope * sum + offset`.
struct Line {
  double slope = 0, offset = 0;

  Line operator+(Line other) const {
    return {slope + other.slope, offset + other.offset};
  }
  Line operator*(double factor) const {
    return {slope * factor, offset * factor};
  }
};

/// A tensor whose elements are a line, for each channel, of a product's sums.
struct Scaled {
  Value tensor;
  /// The dimension that holds the channels.
  unsigned dimension;
  SmallVector<Line> lines;
};
} // namespace

static std::optional<Line> evaluate(Operation *op, ArrayRef<Line> x) {
  using Result = std::optional<Line>;
  auto ifConstant = [](Line operand, Line result) {
    return operand.slope == 0 ? Result(result) : std::nullopt;
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](arith::AddFOp) { return x[0] + x[1]; })
      .Case([&](arith::SubFOp) { return x[0] + x[1] * -1; })
      .Case([&](arith::MulFOp) {
        return x[0].slope == 0 ? x[1] * x[0].offset
                               : ifConstant(x[1], x[0] * x[1].offset);
      })
      .Case([&](arith::DivFOp) {
        return ifConstant(x[1], x[0] * (1 / x[1].offset));
      })
      .Case([&](math::SqrtOp) {
        return ifConstant(x[0], {0, std::sqrt(x[0].offset)});
      })
      .Case([&](math::RsqrtOp) {
        return ifConstant(x[0], {0, 1 / std::sqrt(x[0].offset)});
      })
      .Default([](Operation *) { return std::nullopt; });
}

static std::optional<Line> evaluate(Value value, DenseMap<Value, Line> &known) {
  if (auto entry = known.find(value); entry != known.end())
    return entry->second;
  if (FloatAttr constant; matchPattern(value, m_Constant(&constant)))
    return Line{0, constant.getValueAsDouble()};
  Operation *op = value.getDefiningOp();
  if (!op || !value.getType().isF32())
    return std::nullopt;
  SmallVector<Line, 2> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Line> line = evaluate(operand, known);
    if (!line)
      return std::nullopt;
    operands.push_back(*line);
  }
  std::optional<Line> line = evaluate(op, operands);
  if (!line || !std::isfinite(static_cast<float>(line->slope)) ||
      !std::isfinite(static_cast<float>(line->offset)))
    return std::nullopt;
  return known[value] = *line;
}

/// Follows `from` through its only user, if that keeps each channel a line.
static std::optional<Scaled> advance(const Scaled &from,
                                     SymbolTableCollection &symbols) {
  if (!from.tensor.hasOneUse())
    return std::nullopt;
  OpOperand &use = *from.tensor.use_begin();
  auto op = dyn_cast<linalg::GenericOp>(use.getOwner());
  if (!isParallel(op) || !op.isDpsInput(&use) ||
      op.getResult(0).getType() != from.tensor.getType() ||
      op.getMatchingIndexingMap(&use) != op.getIndexingMapsArray().back() ||
      !isMemoryEffectFree(op))
    return std::nullopt;

  AffineMap channelMap =
      op.getMatchingIndexingMap(&use).getSubMap(from.dimension);
  SmallVector<std::pair<Value, std::vector<float>>> vectors;
  for (OpOperand *input : op.getDpsInputOperands()) {
    if (input == &use)
      continue;
    ParamOp param = getFrozenParam(input->get(), symbols);
    if (!param || !param.getTensorType().getElementType().isF32() ||
        op.getMatchingIndexingMap(input) != channelMap)
      return std::nullopt;
    vectors.emplace_back(op.getMatchingBlockArgument(input),
                         getFloats(param.getValue()));
  }
  if (vectors.empty())
    return std::nullopt;

  Scaled to = {op.getResult(0), from.dimension};
  for (auto [channel, line] : llvm::enumerate(from.lines)) {
    DenseMap<Value, Line> known = {{op.getMatchingBlockArgument(&use), line}};
    for (auto &[argument, values] : vectors)
      known[argument] = {0, values[channel]};
    std::optional<Line> next =
        evaluate(op.getBody()->getTerminator()->getOperand(0), known);
    if (!next)
      return std::nullopt;
    to.lines.push_back(*next);
  }
  return to;
}

/// The result of `op` with its channels in one dimension, and the loops that
/// number them: the feature, after the group if there is one.
static std::optional<Scaled> findChannels(MaskedMatmulOp op,
                                          SmallVectorImpl<unsigned> &loops) {
  MatmulLoops roles = op.classifyLoops();
  if (roles.features.size() != 1)
    return std::nullopt;
  loops.assign(roles.batch);
  loops.append(roles.features);
  auto dimensions =
      llvm::map_to_vector<2>(loops, [&](unsigned loop) -> int64_t {
        return *op.getResultMap().getResultPosition(
            getAffineDimExpr(loop, op.getContext()));
      });

  Scaled sums = {op, static_cast<unsigned>(dimensions.front())};
  if (loops.size() > 1) {
    auto merge = op->hasOneUse()
                     ? dyn_cast<tensor::CollapseShapeOp>(*op->user_begin())
                     : nullptr;
    if (!merge)
      return std::nullopt;
    auto groups = merge.getReassociationIndices();
    auto *group = llvm::find(groups, dimensions);
    if (group == groups.end())
      return std::nullopt;
    sums = {merge, static_cast<unsigned>(group - groups.begin())};
  }
  int64_t count =
      cast<ShapedType>(sums.tensor.getType()).getDimSize(sums.dimension);
  if (count <= 0)
    return std::nullopt;
  sums.lines.assign(count, {1, 0});
  return sums;
}

/// Fails if an element overflows.
static LogicalResult scaleWeight(MaskedMatmulOp op, ArrayRef<unsigned> loops,
                                 ArrayRef<Line> lines,
                                 MutableArrayRef<float> values) {
  ArrayRef<int64_t> shape = op.getWeight().getType().getShape();
  SmallVector<int64_t> strides = computeStrides(shape);
  auto dimensions = llvm::map_to_vector(loops, [&](unsigned loop) {
    return *op.getWeightMap().getResultPosition(
        getAffineDimExpr(loop, op.getContext()));
  });
  for (auto [index, value] : llvm::enumerate(values)) {
    if (value == 0)
      continue;
    int64_t channel = 0;
    for (unsigned dim : dimensions)
      channel = channel * shape[dim] +
                static_cast<int64_t>(index) / strides[dim] % shape[dim];
    value = static_cast<float>(value * lines[channel].slope);
    if (!std::isfinite(value))
      return failure();
  }
  return success();
}

static void foldScales(MaskedMatmulOp op, ParamOp weight,
                       SymbolTableCollection &symbols) {
  SmallVector<unsigned> loops;
  std::optional<Scaled> sums = findChannels(op, loops);
  if (!sums)
    return;
  Scaled last = *sums;
  SmallVector<Operation *> steps;
  while (std::optional<Scaled> next = advance(last, symbols)) {
    last = std::move(*next);
    steps.push_back(last.tensor.getDefiningOp());
  }
  if (llvm::all_of(last.lines, [](Line line) { return line.slope == 1; }))
    return;
  std::vector<float> values = getFloats(weight.getValue());
  if (failed(scaleWeight(op, loops, last.lines, values)))
    return;
  weight.setValueAttr(
      createFloatBlob(weight.getTensorType(), weight.getSymName(), values));

  auto step = cast<linalg::GenericOp>(steps.back());
  Location loc = step.getLoc();
  OpBuilder builder(op.getContext());
  std::string name = (weight.getSymName() + ".offset").str();
  auto offsets = llvm::map_to_vector(
      last.lines, [](Line line) { return static_cast<float>(line.offset); });
  auto type = RankedTensorType::get(std::ssize(offsets), builder.getF32Type());
  auto bias =
      ParamOp::create(builder, loc, name, createFloatBlob(type, name, offsets));
  symbols.getSymbolTable(weight->getParentOp())
      .insert(bias, weight->getIterator());

  builder.setInsertionPoint(step);
  AffineMap identity = builder.getMultiDimIdentityMap(step.getNumLoops());
  last.tensor.replaceAllUsesWith(buildParallel(
      builder, loc, {sums->tensor, ReadOp::create(builder, loc, bias)},
      {identity, identity.getSubMap(last.dimension)}, step.getOutputs().front(),
      [&](OpBuilder &nested, ValueRange x) {
        return arith::AddFOp::create(nested, loc, x[0], x[1]);
      }));
  for (Operation *folded : llvm::reverse(steps))
    folded->erase();
}

namespace {
struct FoldChannelScalesPass
    : asp::impl::FoldChannelScalesPassBase<FoldChannelScalesPass> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    DenseMap<ParamOp, int64_t> numUses;
    getOperation().walk([&](ReadOp read) {
      numUses[getFrozenParam(read, symbols)] += read.getResult().getNumUses();
    });
    SmallVector<MaskedMatmulOp> products;
    getOperation().walk([&](MaskedMatmulOp op) { products.push_back(op); });

    for (MaskedMatmulOp op : products) {
      ParamOp weight = getFrozenParam(op.getWeight(), symbols);
      if (weight && numUses[weight] == 1 && op.getEpilogue().empty() &&
          getElementTypeOrSelf(op.getWeight()).isF32() &&
          op.getType().getElementType().isF32() &&
          !weight.getTensorType().getEncoding() &&
          !isa<WeightEncodingAttr>(weight.getValue()))
        foldScales(op, weight, symbols);
    }
  }
};
} // namespace
