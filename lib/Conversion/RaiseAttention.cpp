//===- RaiseAttention.cpp - Recognises attention --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Element.h"
#include "RaiseLayers.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Attention in terms of the loops of its second product, and one more for `d`.
struct Attention {
  Access query, key, value, result;
  std::optional<Access> bias;
  double scale = 1;
  /// What makes a query that has every key masked give zeros rather than NaNs.
  enum Guard { None, ClearsNaNs, TestsScores } guard = None;
  unsigned q = 0, k = 0, d = 0, e = 0;
};
} // namespace

/// Whether `op` does nothing but multiply two activations along one loop. With
/// parameters, a softmax between products is two layers that can be pruned.
static bool isPlainProduct(MaskedMatmulOp op) {
  // An `f32` scale would change the result of a wider computation.
  return !op.getMask() && op.getEpilogue().empty() && !op.getSchedule() &&
         op.getPattern().isDense() && op.getAccumulatorType().isF32() &&
         op.classifyLoops().reduction.size() == 1 &&
         !getWeightOrigin(op.getWeight()).getDefiningOp<ReadOp>();
}

/// The input and the weight of `op`, whose loops are given by `loops`.
static std::pair<Access, Access> getFactors(MaskedMatmulOp op,
                                            AffineMap loops) {
  return {{op.getInput(), op.getInputMap().compose(loops)},
          {op.getWeight(), op.getWeightMap().compose(loops)}};
}

/// Matches `scale * query · key`.
static bool matchProduct(Element scores, Attention &attention) {
  std::optional<double> scale = scores.matchScaled([&](Element element) {
    std::optional<Access> access = element.getSource();
    auto op = access ? access->tensor.getDefiningOp<MaskedMatmulOp>() : nullptr;
    if (!op || !isPlainProduct(op))
      return false;
    AffineExpr d = getAffineDimExpr(attention.d, op.getContext());
    std::tie(attention.query, attention.key) =
        getFactors(op, getProducerLoops(op.getResultMap(), access->map, d));
    if (attention.query.uses(attention.k))
      std::swap(attention.query, attention.key);
    return !attention.query.uses(attention.k) &&
           attention.key.uses(attention.k);
  });
  attention.scale = scale.value_or(1);
  return scale.has_value();
}

/// Matches `scale * query · key + bias`, where the bias is optional.
static bool matchScores(Element scores, Attention &attention) {
  for (auto [product, addend] : scores.getCommutedOperandsOf<arith::AddFOp>()) {
    if (addend.getConstant() == 0.0 && matchProduct(product, attention))
      return true;
    std::optional<Access> bias = addend.getAccess();
    if (bias && matchProduct(product, attention)) {
      attention.bias = skipCopies(*bias, [](Access) { return true; });
      return true;
    }
  }
  return matchProduct(scores, attention);
}

/// Picks `q` and `e`. Any other loop that would do becomes a batch loop.
static bool chooseLoops(Attention &attention, Access weights) {
  std::optional<unsigned> q, e;
  for (unsigned loop : llvm::seq(attention.d)) {
    bool inValue = attention.value.uses(loop);
    if (attention.query.uses(loop) && !attention.key.uses(loop) && !inValue)
      q = loop;
    if (inValue && !weights.uses(loop))
      e = loop;
  }
  attention.q = q.value_or(0);
  attention.e = e.value_or(0);
  return q && e;
}

/// Moves the transposes and broadcasts of `operand` into its map and, given
/// `scale`, its constant factors into that. It stays indexed by `loops`.
static void foldOperand(Access &operand, ArrayRef<unsigned> loops,
                        double *scale = nullptr) {
  auto isUsable = [&](Access access) {
    return access.getType().getElementType() ==
               operand.getType().getElementType() &&
           llvm::all_of(loops,
                        [&](unsigned loop) { return access.uses(loop); });
  };
  operand = skipCopies(operand, isUsable);
  if (!scale)
    return;
  std::optional<Access> unscaled;
  std::optional<double> factor =
      Element(operand).matchScaled([&](Element element) {
        unscaled = element.getAccess();
        return unscaled && unscaled->tensor != operand.tensor &&
               isUsable(*unscaled);
      });
  if (!factor)
    return;
  *scale *= *factor;
  operand = *unscaled;
  foldOperand(operand, loops, scale);
}

/// Matches `softmax(x)` along the loop `k`, and gives `x`.
static std::optional<Element> matchSoftmax(Element element, unsigned k) {
  std::optional<Access> source = element.getSource();
  if (auto op = source ? source->tensor.getDefiningOp<linalg::SoftmaxOp>()
                       : nullptr) {
    if (source->map.getResult(op.getDimension()) !=
        getAffineDimExpr(k, op.getContext()))
      return std::nullopt;
    return Element(Access{op.getInput(), source->map});
  }

  auto quotient = element.getOperandsOf<arith::DivFOp>();
  if (quotient.empty() || quotient[1].getSummand(k) != quotient[0])
    return std::nullopt;
  auto exponent = quotient[0].getOperandsOf<math::ExpOp>();
  if (exponent.empty())
    return std::nullopt;
  // Whatever a whole row is shifted by cancels, be it the maximum or not.
  auto difference = exponent[0].getOperandsOf<arith::SubFOp>();
  std::optional<Access> shift =
      difference.empty() ? std::nullopt : difference[1].getSource();
  return shift && !shift->uses(k) ? difference[0] : exponent[0];
}

/// Matches a softmax and the guard that PyTorch puts after it, which is either
/// `isnan(weights) ? 0 : weights` or `all(x == -inf) ? 0 : weights`.
static std::optional<Element> matchWeights(Element element,
                                           Attention &attention) {
  attention.guard = Attention::None;
  auto choice = element.getOperandsOf<arith::SelectOp>();
  if (choice.empty())
    return matchSoftmax(element, attention.k);
  std::optional<Element> scores = matchSoftmax(choice[2], attention.k);
  std::optional<Element> conjunct = choice[0].getConjunct(attention.k);
  Element condition = conjunct.value_or(choice[0]);
  auto test = condition.getDefiningOp<arith::CmpFOp>();
  if (!scores || !test || choice[1].getConstant() != 0.0)
    return std::nullopt;

  using enum arith::CmpFPredicate;
  auto compared = condition.getOperandsOf<arith::CmpFOp>();
  if (conjunct && test.getPredicate() == OEQ && compared[0] == *scores &&
      compared[1].getConstant() == -INFINITY)
    attention.guard = Attention::TestsScores;
  else if (!conjunct && llvm::is_contained({UNO, UNE}, test.getPredicate()) &&
           compared[0] == choice[2] && compared[1] == choice[2])
    attention.guard = Attention::ClearsNaNs;
  else
    return std::nullopt;
  return scores;
}

static std::optional<Attention> matchAttention(MaskedMatmulOp op) {
  if (!isPlainProduct(op))
    return std::nullopt;
  Attention attention;
  attention.k = op.classifyLoops().reduction.front();
  attention.d = op.getResultMap().getNumDims();
  AffineMap loops =
      AffineMap::getMultiDimIdentityMap(attention.d + 1, op.getContext())
          .dropResult(attention.d);
  attention.result = {op.getResult(), op.getResultMap().compose(loops)};

  auto [lhs, rhs] = getFactors(op, loops);
  for (auto [factor, value] : {std::pair(lhs, rhs), std::pair(rhs, lhs)}) {
    Access weights = skipViews(factor);
    // Weights that have another use would be computed twice.
    if (!getOnlyDataUser(weights.tensor))
      continue;
    std::optional<Element> scores = matchWeights(Element(weights), attention);
    attention.value = value;
    if (!scores || !matchScores(*scores, attention) ||
        !chooseLoops(attention, weights))
      continue;
    foldOperand(attention.query, {attention.q, attention.d}, &attention.scale);
    foldOperand(attention.key, {attention.k, attention.d}, &attention.scale);
    foldOperand(attention.value, {attention.k, attention.e});
    if (std::isnormal(static_cast<float>(attention.scale)))
      return attention;
    break;
  }
  return std::nullopt;
}

/// Follows `result` through the transposes that are its only use, and appends
/// them to `chain`.
static Access skipResultTransposes(Access result,
                                   SmallVectorImpl<Operation *> &chain) {
  while (Operation *user = getOnlyDataUser(result.tensor)) {
    if (user->getNumResults() != 1 ||
        user->getBlock() != result.tensor.getParentBlock() ||
        !getElementwiseProducer(user->getResult(0)))
      break;
    std::optional<Access> source =
        getCopySource(Access::getIdentity(user->getResult(0)));
    if (!source || source->tensor != result.tensor ||
        !source->map.isPermutation())
      break;
    chain.push_back(user);
    result = {user->getResult(0),
              inversePermutation(source->map).compose(result.map)};
  }
  return result;
}

/// The permutation from the loops of `asp.attention` to those of `attention`.
static AffineMap getLoopOrder(const Attention &attention,
                              MLIRContext *context) {
  unsigned inner[] = {attention.q, attention.k, attention.d, attention.e};
  SmallVector<unsigned> order;
  for (unsigned loop : llvm::seq(attention.d))
    if (!llvm::is_contained(inner, loop))
      order.push_back(loop);
  llvm::append_range(order, inner);
  return inversePermutation(AffineMap::getPermutationMap(order, context));
}

/// Applies the guard of `attention` to its `result`.
static Value createGuard(ImplicitLocOpBuilder &builder,
                         const Attention &attention, Access result,
                         Value init) {
  using enum arith::CmpFPredicate;
  auto clearIf = [&](Value condition, Value element) {
    return Scalar(builder, element).whereNot(condition);
  };
  // A softmax gives NaN for a whole row or not at all.
  if (attention.guard == Attention::ClearsNaNs)
    return createGeneric(builder, result, {init, result.map},
                         [&](ValueRange x) {
                           return clearIf(
                               arith::CmpFOp::create(builder, UNO, x[0], x[0]),
                               x[0]);
                         })
        .tensor;
  if (attention.guard == Attention::None || !attention.bias)
    return result.tensor;

  // Of finite operands, only the bias can make a score infinite.
  Access bias = *attention.bias;
  AffineExpr k = builder.getAffineDimExpr(attention.k);
  AffineMap rows = bias.map;
  if (std::optional<unsigned> position = rows.getResultPosition(k))
    rows = rows.dropResult(*position);
  Access largest = createMax(builder, bias, rows);
  return createGeneric(builder, {result, largest}, {init, result.map},
                       [&](ValueRange x) {
                         Scalar row(builder, x[1]);
                         return clearIf(row.equals(row.constant(-INFINITY)),
                                        x[0]);
                       })
      .tensor;
}

void asp::splitBatch(RewriterBase &rewriter, MaskedMatmulOp op) {
  auto split = dyn_cast_if_present<tensor::ExpandShapeOp>(
      getOnlyDataUser(op.getResult()));
  if (!split || split->getBlock() != op->getBlock() || !isPlainProduct(op) ||
      !op.getInputMap().isProjectedPermutation())
    return;
  // Sizes that are static in one operand only would not match after the split.
  for (unsigned loop : op.classifyLoops().batch)
    if (!llvm::all_equal(
            llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
              return op.getShape(
                  &operand)[*op.getMatchingIndexingMap(&operand)
                                 .getResultPosition(
                                     rewriter.getAffineDimExpr(loop))];
            })))
      return;
  // Each dimension that splits off a batch loop becomes a new, last loop.
  SmallVector<unsigned> batch = op.classifyLoops().batch;
  unsigned numLoops = op.getResultMap().getNumDims();
  auto parts = llvm::map_to_vector(llvm::seq(numLoops), [](unsigned loop) {
    return SmallVector<unsigned>{loop};
  });
  DenseMap<unsigned, OpFoldResult> splitSizes;
  SmallVector<OpFoldResult> resultSizes = split.getMixedOutputShape();
  for (auto [dim, group] : llvm::enumerate(split.getReassociationIndices())) {
    unsigned loop = op.getResultMap().getDimPosition(dim);
    if (group.size() == 1)
      continue;
    if (!llvm::is_contained(batch, loop))
      return;
    while (parts[loop].size() < group.size())
      parts[loop].push_back(numLoops++);
    for (auto [part, resultDim] : llvm::zip_equal(parts[loop], group))
      splitSizes[part] = resultSizes[resultDim];
  }

  ImplicitLocOpBuilder builder(op.getLoc(), split);
  SmallVector<AffineMap> maps;
  auto expand = [&](OpOperand &operand) {
    Value tensor = operand.get();
    SmallVector<unsigned> loops;
    SmallVector<OpFoldResult> sizes;
    SmallVector<ReassociationIndices> groups;
    for (auto [dim, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      groups.emplace_back();
      for (unsigned part : parts[cast<AffineDimExpr>(index).getPosition()]) {
        groups.back().push_back(std::ssize(loops));
        loops.push_back(part);
        sizes.push_back(
            splitSizes.contains(part)
                ? splitSizes[part]
                : tensor::getMixedSize(builder, op.getLoc(), tensor, dim));
      }
    }
    maps.push_back(
        AffineMap::getMultiDimMapWithTargets(numLoops, loops, op.getContext()));
    auto type = cast<RankedTensorType>(tensor.getType());
    return builder.createOrFold<tensor::ExpandShapeOp>(
        type.clone(decomposeMixedValues(sizes).first), tensor, groups, sizes);
  };
  Value input = expand(op.getInputMutable());
  Value weight = expand(op.getWeightMutable());
  SmallVector<unsigned> resultLoops;
  for (unsigned dim : llvm::seq(op.getResultMap().getNumResults()))
    llvm::append_range(resultLoops,
                       parts[op.getResultMap().getDimPosition(dim)]);
  maps.push_back(AffineMap::getMultiDimMapWithTargets(numLoops, resultLoops,
                                                      op.getContext()));
  Value init = tensor::EmptyOp::create(builder, resultSizes,
                                       split.getResultType().getElementType());
  Value product = MaskedMatmulOp::create(builder, input, weight, init, maps);
  rewriter.replaceOp(
      split, builder.createOrFold<tensor::CastOp>(split.getType(), product));
  // A merge that is left over would count as a second user of its source.
  SetVector<Operation *> dead;
  dead.insert(op);
  for (Value factor : {op.getInput(), op.getWeight()})
    if (auto merge = factor.getDefiningOp<tensor::CollapseShapeOp>())
      dead.insert(merge);
  for (Operation *each : dead)
    (void)eraseIfUnused(rewriter, each);
}

void asp::raiseAttention(RewriterBase &rewriter, MaskedMatmulOp op) {
  std::optional<Attention> attention = matchAttention(op);
  if (!attention)
    return;
  SmallVector<Operation *> chain = {op};
  Access result = skipResultTransposes(attention->result, chain);
  Operation *last = chain.pop_back_val();
  ImplicitLocOpBuilder builder(op.getLoc(), last);

  AffineMap order = getLoopOrder(*attention, op.getContext());
  SmallVector<AffineMap> maps;
  auto addOperand = [&](Access access, bool mayIndexWithZero = false) {
    if (!access.map.isProjectedPermutation(mayIndexWithZero))
      access = dropConstantIndices(builder, access);
    maps.push_back(access.map.compose(order));
    return access.tensor;
  };
  Value query = addOperand(attention->query);
  Value key = addOperand(attention->key);
  Value value = addOperand(attention->value);
  Value bias = attention->bias
                   ? addOperand(*attention->bias, /*mayIndexWithZero=*/true)
                   : Value();
  Value init = addOperand({createEmptyLike(builder, result.tensor,
                                           result.getType().getElementType()),
                           result.map});
  result.tensor =
      AttentionOp::create(builder, init.getType(), query, key, value, bias,
                          init, builder.getAffineMapArrayAttr(maps),
                          APFloat(static_cast<float>(attention->scale)));
  rewriter.replaceOp(last, createGuard(builder, *attention, result, init));
  for (Operation *dead : llvm::reverse(chain))
    (void)eraseIfUnused(rewriter, dead);
}
