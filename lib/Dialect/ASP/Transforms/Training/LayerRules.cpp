//===- LayerRules.cpp - Differentiates products, norms and attention ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

using Terms = ArrayRef<Scalar>;

static Type getElementType(Access access) {
  return access.getType().getElementType();
}

/// Builds the product of `type` that `map` indexes, with factors of the
/// weight's type.
static Access createProduct(ImplicitLocOpBuilder &builder, Access input,
                            Access weight, AffineMap map, Type type) {
  input = convertElements(builder, input, getElementType(weight));
  Access output = createEmpty(builder, {input, weight}, map, type);
  return {MaskedMatmulOp::create(
              builder, input.tensor, weight.tensor, output.tensor,
              compressUnusedDims({input.map, weight.map, map})),
          map};
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// The map of a tensor that has an element for each read of a windowed input:
/// first the loops of the result, then the summed ones.
static AffineMap getPatchMap(MaskedMatmulOp op) {
  SetVector<AffineExpr> loops;
  for (AffineMap map : {op.getResultMap(), op.getWeightMap()})
    for (unsigned dimension : llvm::seq(map.getNumResults()))
      if (op.getInputMap().isFunctionOfDim(map.getDimPosition(dimension)))
        loops.insert(map.getResult(dimension));
  return AffineMap::get(op.getInputMap().getNumDims(), /*symbolCount=*/0,
                        loops.getArrayRef(), op.getContext());
}

static Value buildInputGradient(ImplicitLocOpBuilder &builder,
                                MaskedMatmulOp op, Access gradient) {
  Access input = {op.getInput(), op.getInputMap()};
  bool isWindowed = !input.map.isProjectedPermutation();
  Access terms = createProduct(
      builder, gradient, {op.getWeight(), op.getWeightMap()},
      isWindowed ? getPatchMap(op) : input.map, getElementType(input));

  auto product = terms.tensor.getDefiningOp<MaskedMatmulOp>();
  product.setMask(op.getMask());
  std::optional<size_t> axis = getFeatureAxis(op);
  if (axis && op.getPattern().getKind() == PatternKind::Transposable) {
    product.setPatternAttr(op.getPattern());
    product.setGroupDim(op.getWeightMap().getDimPosition(*axis));
  }
  return isWindowed ? foldWindows(builder, input, terms) : terms.tensor;
}

static Value buildWeightGradient(ImplicitLocOpBuilder &builder,
                                 MaskedMatmulOp op, Access gradient) {
  Access lhs = {op.getInput(), op.getInputMap()}, rhs = gradient;
  Access weight = {op.getWeight(), op.getWeightMap()};
  if (!lhs.map.isProjectedPermutation())
    lhs = createGeneric(builder, lhs,
                        createEmpty(builder, {gradient, weight},
                                    getPatchMap(op), getElementType(lhs)),
                        [](ValueRange elements) { return elements[0]; });
  // A kernel gives the second factor's loops last, so this saves a transpose.
  unsigned rank = weight.map.getNumResults();
  if (rank != 0 && !rhs.uses(weight.map.getDimPosition(rank - 1)))
    std::swap(lhs, rhs);

  Value init = createEmptyLike(builder, weight.tensor, getElementType(weight));
  if (!op.getMask())
    return MaskedMatmulOp::create(builder, lhs.tensor, rhs.tensor, init,
                                  {lhs.map, rhs.map, weight.map});
  return SampledMatmulOp::create(
      builder, init.getType(), lhs.tensor, rhs.tensor, op.getMask(), init,
      builder.getAffineMapArrayAttr({lhs.map, rhs.map, weight.map, weight.map}),
      op.getPatternAttr(), op.getGroupDimAttr(), /*schedule=*/Attribute());
}

static LogicalResult differentiateProduct(ImplicitLocOpBuilder &builder,
                                          MaskedMatmulOp op,
                                          Gradients &gradients) {
  Type type = getElementTypeOrSelf(op.getInput());
  if (!op.getEpilogue().empty())
    return refuse(op) << ": it has an epilogue; differentiate before fusion";
  if (!isa<FloatType>(type) || op.getWeight().getType().getEncoding() ||
      getElementTypeOrSelf(op.getWeight()) != type)
    return refuse(op) << ": its weight is packed or quantised";

  Access gradient =
      convertElements(builder, {gradients.get(op), op.getResultMap()}, type);
  if (gradients.isNeeded(op.getInput()))
    gradients.add(builder, op.getInput(),
                  buildInputGradient(builder, op, gradient));
  if (gradients.isNeeded(op.getWeight()))
    gradients.add(builder, op.getWeight(),
                  buildWeightGradient(builder, op, gradient));
  return success();
}

static LogicalResult differentiateMasking(ImplicitLocOpBuilder &builder,
                                          ElementwiseMulOp op,
                                          Gradients &gradients) {
  gradients.add(
      builder, op.getInput(),
      ElementwiseMulOp::create(builder, gradients.get(op), op.getMask()));
  return success();
}

/// Rounding counts as the identity, and clipping as what it is.
static LogicalResult differentiateFakeQuant(ImplicitLocOpBuilder &builder,
                                            FakeQuantOp op,
                                            Gradients &gradients) {
  Grid grid = op.getGrid();
  auto passThrough = [&](ValueRange x, const GridPoint &point) {
    Scalar code = point.round(x[0]);
    return Scalar(builder, x[1])
        .where(code >= code.constant(grid.getLowestCode()))
        .where(code.constant(grid.getHighestCode()) >= code);
  };
  Value gradient = mapOnGrid(builder, {op.getInput(), gradients.get(op)}, grid,
                             op.getType().getElementType(), passThrough);
  gradients.add(builder, op.getInput(), gradient);
  return success();
}

//===----------------------------------------------------------------------===//
// Norm and softmax
//===----------------------------------------------------------------------===//

static LogicalResult differentiateNorm(ImplicitLocOpBuilder &builder, NormOp op,
                                       Gradients &gradients) {
  Access input = Access::getIdentity(op.getInput());
  Access gradient = Access::getIdentity(gradients.get(op));
  int64_t last = input.getType().getRank() - 1;
  AffineMap rows = input.map.dropResult(last);
  AffineMap columns = input.map.getMinorSubMap(1);
  Type type = getWideType(getElementType(input));
  Value length = countElements(builder, input.tensor, last, type);
  auto getMean = [&](Scalar sum) {
    return sum * (1 / Scalar(builder, length).to(sum.getType()));
  };

  // Every formula below starts with these operands. Those that the op lacks
  // are stood in for by the input, and ignored.
  enum { Input, Gradient, Total, Scale, More };
  SmallVector<Access> operands = {
      input, gradient,
      op.getRms()
          ? input
          : createSum(builder, input, rows, type, [](Terms x) { return x[0]; }),
      op.getScale() ? Access{op.getScale(), columns} : input};
  auto centre = [&](Terms x) {
    return op.getRms() ? x[Input] : x[Input] - getMean(x[Total]);
  };
  auto scale = [&](Terms x) {
    return op.getScale() ? x[Gradient] * x[Scale] : x[Gradient];
  };

  Access squares = createSum(builder, operands, rows, type, [&](Terms x) {
    Scalar centred = centre(x);
    return centred * centred;
  });
  // The reciprocal of the deviation.
  operands.push_back(createMap(builder, squares, rows, type, [&](Terms x) {
    return 1 / (getMean(x[0]) + op.getEpsilon().convertToFloat())
                   .apply<math::SqrtOp>();
  }));
  auto normalise = [&](Terms x) { return centre(x) * x[More]; };

  auto addColumnSum = [&](Value vector, Formula formula) {
    if (vector && gradients.isNeeded(vector))
      gradients.add(builder, vector,
                    createSum(builder, operands, columns,
                              getElementTypeOrSelf(vector), formula)
                        .tensor);
  };
  addColumnSum(op.getBias(), [](Terms x) { return x[Gradient]; });
  addColumnSum(op.getScale(),
               [&](Terms x) { return x[Gradient] * normalise(x); });
  if (!gradients.isNeeded(input.tensor))
    return success();

  operands.push_back(createSum(builder, operands, rows, type, [&](Terms x) {
    Scalar scaled = scale(x);
    return scaled * normalise(x);
  }));
  if (!op.getRms())
    operands.push_back(createSum(builder, operands, rows, type, scale));
  auto formula = [&](Terms x) {
    Scalar result = scale(x), along = getMean(x[More + 1]);
    result = result - normalise(x) * along;
    if (!op.getRms())
      result = result - getMean(x[More + 2]);
    return result * x[More];
  };
  gradients.add(
      builder, input.tensor,
      createMap(builder, operands, input.map, getElementType(input), formula)
          .tensor);
  return success();
}

static LogicalResult differentiateSoftmax(ImplicitLocOpBuilder &builder,
                                          linalg::SoftmaxOp op,
                                          Gradients &gradients) {
  Access result = Access::getIdentity(op->getResult(0));
  Access gradient = Access::getIdentity(gradients.get(result.tensor));
  Type type = getElementType(result);
  Access expected = createSum(
      builder, {result, gradient}, result.map.dropResult(op.getDimension()),
      getWideType(type), [](Terms x) { return x[0] * x[1]; });
  gradients.add(builder, op.getInput(),
                createMap(builder, {result, gradient, expected}, result.map,
                          type, [](Terms x) { return x[0] * (x[1] - x[2]); })
                    .tensor);
  return success();
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// Recomputes the scores rather than keeping them, which takes five products.
static LogicalResult differentiateAttention(ImplicitLocOpBuilder &builder,
                                            AttentionOp op,
                                            Gradients &gradients) {
  auto getAccess = [&](OpOperand &operand) {
    return Access{operand.get(), op.getMatchingIndexingMap(&operand)};
  };
  Access query = getAccess(op.getQueryMutable());
  Access key = getAccess(op.getKeyMutable());
  Access value = getAccess(op.getValueMutable());
  Access result = {op, getAccess(op.getInitMutable()).map};
  for (unsigned loop : llvm::seq(op.getNumBatchLoops()))
    if (!query.uses(loop) && !key.uses(loop))
      return refuse(op) << ": both query and key are broadcast along loop "
                        << loop;
  Type type = getWideType(getElementType(query));
  double scale = op.getScale().convertToFloat();

  // With the queries last, sums over the keys run on whole vectors.
  AffineMap rows = builder.getMultiDimIdentityMap(query.map.getNumDims())
                       .getMajorSubMap(op.getNumBatchLoops() + 1);
  AffineMap pairs = rows.insertResult(builder.getAffineDimExpr(op.getKeyLoop()),
                                      op.getNumBatchLoops());
  SmallVector<Access> terms = {createProduct(builder, key, query, pairs, type)};
  if (op.getBias())
    terms.push_back(getAccess(op.getBiasMutable()[0]));
  Access scores = createMap(builder, terms, pairs, type, [&](Terms x) {
    return op.getBias() ? x[0] * scale + x[1] : x[0] * scale;
  });
  Access powers = createMap(
      builder, {scores, createMax(builder, scores, rows)}, pairs, type,
      [](Terms x) { return (x[0] - x[1]).apply<math::ExpOp>(); });
  Access totals =
      createSum(builder, powers, rows, type, [](Terms x) { return x[0]; });

  // Dividing the gradient by the totals is cheaper than dividing the powers.
  Access gradient =
      createMap(builder, {{gradients.get(op), result.map}, totals}, result.map,
                getElementType(value), [](Terms x) { return x[0] / x[1]; });
  gradients.add(
      builder, value.tensor,
      createProduct(builder, powers, gradient, value.map, getElementType(value))
          .tensor);
  Access expected = createSum(builder, {gradient, result}, rows, type,
                              [](Terms x) { return x[0] * x[1]; });
  Access scoreGradient = createMap(
      builder,
      {createProduct(builder, value, gradient, pairs, type), expected, powers},
      pairs, getElementType(query),
      [](Terms x) { return (x[0] - x[1]) * x[2]; });

  auto addScaled = [&](Access operand, Access input, Access weight) {
    gradients.add(
        builder, operand.tensor,
        createMap(builder,
                  createProduct(builder, input, weight, operand.map, type),
                  operand.map, getElementType(operand),
                  [&](Terms x) { return x[0] * scale; })
            .tensor);
  };
  // Either way the scores are read as they lie, and never transposed.
  addScaled(query, key, scoreGradient);
  addScaled(key, scoreGradient, query);
  if (op.getBias())
    gradients.add(builder, op.getBias(),
                  createSum(builder, scoreGradient, terms[1].map,
                            getElementType(terms[1]),
                            [](Terms x) { return x[0]; })
                      .tensor);
  return success();
}

void asp::registerLayerRules(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, ASPDialect *) {
    AttentionOp::attachInterface<
        RuleModel<AttentionOp, differentiateAttention>>(*context);
    ElementwiseMulOp::attachInterface<
        RuleModel<ElementwiseMulOp, differentiateMasking>>(*context);
    FakeQuantOp::attachInterface<
        RuleModel<FakeQuantOp, differentiateFakeQuant>>(*context);
    MaskedMatmulOp::attachInterface<
        RuleModel<MaskedMatmulOp, differentiateProduct>>(*context);
    NormOp::attachInterface<RuleModel<NormOp, differentiateNorm>>(*context);
  });
  registry.addExtension(+[](MLIRContext *context, linalg::LinalgDialect *) {
    linalg::SoftmaxOp::attachInterface<
        RuleModel<linalg::SoftmaxOp, differentiateSoftmax>>(*context);
  });
}
