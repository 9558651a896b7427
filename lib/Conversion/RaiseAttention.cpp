//===- RaiseAttention.cpp - Recognises attention --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Element.h"
#include "RaiseLayers.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Attention in terms of the loops of its second product, and one more for `d`.
struct Attention {
  Access query, key, value, result;
  std::optional<Access> bias;
  double scale = 1;
  /// Whether a query that has every key masked gives zeros rather than NaNs.
  bool clearsNaNs = false;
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

/// Matches `isnan(x) ? 0 : x`, as PyTorch puts after a softmax, and gives `x`.
static std::optional<Access> matchClearedNaNs(Element element) {
  auto choice = element.getOperandsOf<arith::SelectOp>();
  if (choice.empty() || choice[1].getConstant() != 0.0)
    return std::nullopt;
  auto test = choice[0].getDefiningOp<arith::CmpFOp>();
  std::optional<Access> source = choice[2].getSource();
  if (!source || !test ||
      !llvm::is_contained(
          {arith::CmpFPredicate::UNO, arith::CmpFPredicate::UNE},
          test.getPredicate()))
    return std::nullopt;
  for (Element operand : choice[0].getOperandsOf<arith::CmpFOp>())
    if (std::optional<Access> tested = operand.getSource();
        !tested || !isSameElement(*tested, *source))
      return std::nullopt;
  return source;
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
    std::optional<Access> unguarded = matchClearedNaNs(Element(weights));
    attention.clearsNaNs = unguarded.has_value();
    weights = unguarded.value_or(weights);
    auto softmax = weights.tensor.getDefiningOp<linalg::SoftmaxOp>();
    attention.value = value;
    if (!softmax ||
        weights.map.getResult(softmax.getDimension()) !=
            getAffineDimExpr(attention.k, op.getContext()) ||
        !matchScores(Element(Access{softmax.getInput(), weights.map}),
                     attention) ||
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
  Access output = Access::getIdentity(
      AttentionOp::create(builder, init.getType(), query, key, value, bias,
                          init, builder.getAffineMapArrayAttr(maps),
                          APFloat(static_cast<float>(attention->scale))));
  // A softmax gives NaN for a whole row or not at all.
  if (attention->clearsNaNs)
    output = createGeneric(
        builder, output, {init, output.map}, [&](ValueRange args) {
          Value isNaN = arith::CmpFOp::create(
              builder, arith::CmpFPredicate::UNO, args[0], args[0]);
          Value zero = arith::ConstantOp::create(
              builder, builder.getZeroAttr(args[0].getType()));
          return arith::SelectOp::create(builder, isNaN, zero, args[0]);
        });
  rewriter.replaceOp(last, output.tensor);
  for (Operation *dead : llvm::reverse(chain))
    (void)eraseIfUnused(rewriter, dead);
}
