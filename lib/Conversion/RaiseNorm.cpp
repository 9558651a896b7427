//===- RaiseNorm.cpp - Recognises normalisations --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Element.h"
#include "RaiseLayers.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

namespace {
/// `input - mean(input)` or, for `rms`, `input` itself.
struct Centred {
  Access input;
  bool rms;

  bool operator==(const Centred &other) const {
    return rms == other.rms && isSameElement(input, other.input);
  }
};

struct Norm {
  Centred centred;
  double epsilon;
  std::optional<Access> scale, bias;
};

/// `base` to the power of `exponent`.
struct Power {
  Element base;
  double exponent;
};

/// Matches normalisations along the last loop of a nest.
class NormMatcher {
public:
  explicit NormMatcher(ArrayRef<int64_t> shape)
      : axis(shape.size() - 1), length(shape.back()) {}

  std::optional<Norm> match(Element element) const;

private:
  bool isMean(Element element, function_ref<bool(Element)> isTerm) const;
  std::optional<Centred> matchCentred(Element element) const;
  bool isSquare(Element element, const Centred &centred) const;
  std::optional<double> matchEpsilon(Power factor,
                                     const Centred &centred) const;
  std::optional<Access> matchVector(Element element) const;
  std::optional<Norm> matchFactors(ArrayRef<Power> factors) const;
  std::optional<Norm> matchProduct(Element element) const;

  unsigned axis;
  int64_t length;
};
} // namespace

/// Rewrites a root, a reciprocal or a power in terms of its operand.
static std::optional<Power> unwrapPower(Element element) {
  if (auto operands = element.getOperandsOf<math::SqrtOp>(); !operands.empty())
    return Power{operands[0], 0.5};
  if (auto operands = element.getOperandsOf<math::RsqrtOp>(); !operands.empty())
    return Power{operands[0], -0.5};
  if (auto operands = element.getOperandsOf<arith::DivFOp>();
      !operands.empty() && operands[0].getConstant() == 1.0)
    return Power{operands[1], -1};
  for (auto operands : {element.getOperandsOf<math::PowFOp>(),
                        element.getOperandsOf<math::FPowIOp>()})
    if (!operands.empty())
      if (std::optional<double> exponent = operands[1].getConstant())
        return Power{operands[0], *exponent};
  return std::nullopt;
}

/// The two factors of a product or a quotient, or none.
static SmallVector<Power, 3> splitProduct(Power power) {
  if (auto operands = power.base.getOperandsOf<arith::MulFOp>();
      !operands.empty())
    return {{operands[0], power.exponent}, {operands[1], power.exponent}};
  if (auto operands = power.base.getOperandsOf<arith::DivFOp>();
      !operands.empty())
    return {{operands[0], power.exponent}, {operands[1], -power.exponent}};
  return {};
}

bool NormMatcher::isMean(Element element,
                         function_ref<bool(Element)> isTerm) const {
  std::optional<double> inside;
  std::optional<double> outside = element.matchScaled([&](Element sum) {
    std::optional<Element> summand = sum.getSummand(axis);
    inside = summand ? summand->matchScaled(isTerm) : std::nullopt;
    return inside.has_value();
  });
  // A reciprocal of the length is rounded to `f32`.
  return outside && std::abs(*outside * *inside * length - 1) < 1e-7;
}

std::optional<Centred> NormMatcher::matchCentred(Element element) const {
  if (auto operands = element.getOperandsOf<arith::SubFOp>();
      !operands.empty()) {
    std::optional<Access> input = operands[0].getSource();
    if (input && isMean(operands[1], [&](Element term) {
          std::optional<Access> source = term.getSource();
          return source && isSameElement(*source, *input);
        }))
      return Centred{*input, /*rms=*/false};
  }
  if (std::optional<Access> input = element.getSource())
    return Centred{*input, /*rms=*/true};
  return std::nullopt;
}

bool NormMatcher::isSquare(Element element, const Centred &centred) const {
  auto isCentred = [&](Element base) { return matchCentred(base) == centred; };
  if (auto operands = element.getOperandsOf<arith::MulFOp>(); !operands.empty())
    return llvm::all_of(operands, isCentred);
  std::optional<Power> power = unwrapPower(element);
  return power && power->exponent == 2 && isCentred(power->base);
}

/// Matches `(mean(centred²) + epsilon)` to the power of -1/2.
std::optional<double> NormMatcher::matchEpsilon(Power factor,
                                                const Centred &centred) const {
  while (std::optional<Power> inner = unwrapPower(factor.base))
    factor = {inner->base, inner->exponent * factor.exponent};
  if (factor.exponent != -0.5)
    return std::nullopt;

  auto isVariance = [&](Element element) {
    return isMean(element,
                  [&](Element term) { return isSquare(term, centred); });
  };
  if (isVariance(factor.base))
    return 0;
  for (auto [variance, addend] :
       factor.base.getCommutedOperandsOf<arith::AddFOp>()) {
    std::optional<double> epsilon = addend.getConstant();
    if (epsilon && !std::signbit(*epsilon) &&
        std::isfinite(static_cast<float>(*epsilon)) && isVariance(variance))
      return epsilon;
  }
  return std::nullopt;
}

/// Matches a tensor that varies along the axis alone.
std::optional<Access> NormMatcher::matchVector(Element element) const {
  std::optional<Access> vector = element.getSource();
  if (!vector)
    return std::nullopt;
  vector->map = vector->getCanonicalMap();
  if (!vector->uses(axis) ||
      getUnusedDimsBitVector(vector->map).count() != axis)
    return std::nullopt;
  return vector;
}

/// Matches the centred input, the inverse deviation and perhaps the scale.
std::optional<Norm> NormMatcher::matchFactors(ArrayRef<Power> factors) const {
  auto order = llvm::to_vector(llvm::seq(factors.size()));
  do {
    Power first = factors[order.front()], last = factors[order.back()];
    std::optional<Access> scale;
    if (factors.size() == 3 &&
        (last.exponent != 1 || !(scale = matchVector(last.base))))
      continue;
    std::optional<Centred> centred = matchCentred(first.base);
    if (first.exponent != 1 || !centred || !centred->input.uses(axis))
      continue;
    if (std::optional<double> epsilon =
            matchEpsilon(factors[order[1]], *centred))
      return Norm{*centred, *epsilon, scale};
  } while (std::next_permutation(order.begin(), order.end()));
  return std::nullopt;
}

/// Matches a normalisation with no bias, however its factors are grouped.
std::optional<Norm> NormMatcher::matchProduct(Element element) const {
  SmallVector<Power, 3> halves = splitProduct({element, 1});
  if (halves.empty())
    return std::nullopt;
  for (auto [split, whole] : {std::pair(0, 1), std::pair(1, 0)}) {
    SmallVector<Power, 3> factors = splitProduct(halves[split]);
    if (factors.empty())
      continue;
    factors.push_back(halves[whole]);
    if (std::optional<Norm> norm = matchFactors(factors))
      return norm;
  }
  return matchFactors(halves);
}

std::optional<Norm> NormMatcher::match(Element element) const {
  for (auto [product, addend] : element.getCommutedOperandsOf<arith::AddFOp>())
    if (std::optional<Access> bias = matchVector(addend))
      if (std::optional<Norm> norm = matchProduct(product)) {
        norm->bias = bias;
        return norm;
      }
  return matchProduct(element);
}

/// Builds `norm` with the shape of `like`.
static Value createNorm(ImplicitLocOpBuilder &builder, const Norm &norm,
                        Value like, Type elementType) {
  Access input = norm.centred.input;
  Access output =
      Access::getIdentity(createEmptyLike(builder, like, elementType));
  if (failed(verifyCompatibleShape(input.getType(), output.getType())) ||
      input.getCanonicalMap() != output.getCanonicalMap()) {
    Value copy =
        createEmptyLike(builder, like, input.getType().getElementType());
    input = createGeneric(builder, input, {copy, output.map},
                          [](ValueRange args) { return args[0]; });
  }
  auto getVector = [&](std::optional<Access> vector) {
    return vector ? dropConstantIndices(builder, *vector).tensor : Value();
  };
  Value scale = getVector(norm.scale), bias = getVector(norm.bias);
  return NormOp::create(
      builder, output.getType(), input.tensor, scale, bias, output.tensor,
      APFloat(static_cast<float>(norm.epsilon)), norm.centred.rms);
}

/// Has the payload of `op` read `scalar` from `access` instead of computing it.
static void replaceInPayload(RewriterBase &rewriter, linalg::GenericOp op,
                             Value scalar, Access access) {
  unsigned position = op.getNumDpsInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.insert(maps.begin() + position, access.map);
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputsMutable().append(access.tensor);
    op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
    scalar.replaceAllUsesWith(op.getBody()->insertArgument(
        position, scalar.getType(), scalar.getLoc()));
  });
}

void asp::raiseNorms(RewriterBase &rewriter, linalg::LinalgOp op) {
  if (op->getNumResults() == 0 || !getElementwiseProducer(op->getResult(0)))
    return;
  OpOperand *init = op.getDpsInitOperand(0);
  Value destination = init->get();
  ArrayRef<int64_t> shape = op.getShape(init);
  if (shape.empty() || ShapedType::isDynamic(shape.back()) || shape.back() < 2)
    return;
  AffineMap outputMap = op.getMatchingIndexingMap(init);
  NormMatcher matcher(shape);
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto generic = dyn_cast<linalg::GenericOp>(*op);

  // The layer may end anywhere in a payload that has later steps fused in.
  bool changed = false;
  for (Operation &step :
       llvm::make_early_inc_range(llvm::reverse(*op.getBlock()))) {
    if (succeeded(eraseIfUnused(rewriter, &step)) ||
        !isa<arith::AddFOp, arith::DivFOp, arith::MulFOp>(step))
      continue;
    // An `f32` epsilon would change the result of a wider computation.
    Value scalar = step.getResult(0);
    auto type = dyn_cast<FloatType>(scalar.getType());
    bool isResult = op->getNumResults() == 1 &&
                    op.getBlock()->getTerminator()->getOperand(0) == scalar;
    if (!type || type.getWidth() > 32 || (!isResult && !generic))
      continue;
    std::optional<Norm> norm =
        matcher.match(Element(scalar, inversePermutation(outputMap)));
    if (!norm)
      continue;
    Value result = createNorm(builder, *norm, destination, type);
    if (isResult)
      return rewriter.replaceOp(op, result);
    replaceInPayload(rewriter, generic, scalar, {result, outputMap});
    rewriter.eraseOp(&step);
    changed = true;
  }
  if (changed) {
    rewriter.setInsertionPoint(op);
    (void)linalg::deduplicateOperandsAndRemoveDeadResults(
        rewriter, generic,
        /*removeOutputs=*/false);
  }
}
