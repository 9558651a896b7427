//===- Element.cpp - Scalar formulas across linalg ops --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Element.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

/// Bounds the work for one match, which keeps the passes linear.
constexpr int kMaxScalings = 4;

std::optional<Element> Element::getPredecessor() const {
  if (isTensor()) {
    if (std::optional<Access> source = getViewSource({value, map}))
      return Element(*source);
    linalg::LinalgOp op = getElementwiseProducer(value);
    if (!op)
      return std::nullopt;
    auto result = cast<OpResult>(value);
    return Element(
        op.getBlock()->getTerminator()->getOperand(result.getResultNumber()),
        getProducerLoops(op.getIndexingMapMatchingResult(result), map));
  }

  if (auto extension = value.getDefiningOp<arith::ExtFOp>())
    return Element(extension.getIn(), map);
  // The layers are computed in `f32`, so rounding to it is already implied.
  if (auto truncation = value.getDefiningOp<arith::TruncFOp>();
      truncation && value.getType().isF32())
    return Element(truncation.getIn(), map);

  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return std::nullopt;
  auto op = dyn_cast<linalg::LinalgOp>(argument.getOwner()->getParentOp());
  if (!op)
    return std::nullopt;
  OpOperand *operand = op.getMatchingOpOperand(argument);
  // The output of a reduction changes from one iteration to the next.
  if (op.isDpsInit(operand) && op.getNumReductionLoops() != 0)
    return std::nullopt;
  return Element(operand->get(),
                 op.getMatchingIndexingMap(operand).compose(map));
}

Element Element::getOrigin() const {
  Element element = *this;
  while (std::optional<Element> predecessor = element.getPredecessor())
    element = *predecessor;
  return element;
}

std::optional<Access> Element::getAccess() const {
  for (std::optional<Element> element = *this; element;
       element = element->getPredecessor())
    if (element->isTensor())
      return Access{element->value, element->map};
  return std::nullopt;
}

std::optional<Access> Element::getSource() const {
  std::optional<Access> source;
  for (std::optional<Element> element = *this; element;
       element = element->getPredecessor())
    if (element->isTensor())
      source = {element->value, element->map};
  return source;
}

std::optional<double> Element::getConstant(bool isUnsigned) const {
  Value origin = getOrigin().value;
  if (APInt integer; matchPattern(origin, m_ConstantInt(&integer)))
    return integer.roundToDouble(!isUnsigned);
  APFloat number(0.0);
  if (!matchPattern(origin, m_ConstantFloat(&number)))
    return std::nullopt;
  return FloatAttr::getValueAsDouble(number);
}

bool Element::operator==(const Element &other) const {
  Element lhs = getOrigin(), rhs = other.getOrigin();
  if (lhs.value != rhs.value)
    return false;
  if (lhs.isTensor())
    return isSameElement({lhs.value, lhs.map}, {rhs.value, rhs.map});
  // A loop with one iteration may be named in one map and be 0 in the other.
  auto op =
      dyn_cast<linalg::LinalgOp>(lhs.value.getParentBlock()->getParentOp());
  return !op || llvm::all_of(llvm::enumerate(op.getStaticLoopRanges()),
                             [&](auto loop) {
                               return loop.value() == 1 ||
                                      lhs.map.getResult(loop.index()) ==
                                          rhs.map.getResult(loop.index());
                             });
}

static bool isFilledWith(Value tensor, double number) {
  return (number == 0 && isZeroTensor(tensor)) ||
         Element(Access::getIdentity(tensor))
                 .getConstant(/*isUnsigned=*/true) == number;
}

/// The term of a reduction with `OpTy` that starts from `identity`.
template <typename OpTy>
std::optional<Element> Element::getTerm(unsigned loop, double identity) const {
  Element origin = getOrigin();
  auto op = origin.value.getDefiningOp<linalg::LinalgOp>();
  if (!op || op.getNumReductionLoops() != 1 || !hasSimpleAccesses(op) ||
      origin.map.isFunctionOfDim(loop))
    return std::nullopt;

  OpOperand *init = op.getTiedOpOperand(cast<OpResult>(origin.value));
  AffineMap outputMap = op.getMatchingIndexingMap(init);
  Value accumulator = op.getMatchingBlockArgument(init);
  auto combiner = op.getMatchingYieldValue(init)->get().getDefiningOp<OpTy>();
  if (!combiner || !llvm::is_contained(combiner->getOperands(), accumulator) ||
      !isFilledWith(init->get(), identity) ||
      getUnusedDimsBitVector(outputMap).count() != 1)
    return std::nullopt;
  return Element(combiner.getLhs() == accumulator ? combiner.getRhs()
                                                  : combiner.getLhs(),
                 getProducerLoops(outputMap, origin.map,
                                  getAffineDimExpr(loop, map.getContext())));
}

std::optional<Element> Element::getSummand(unsigned loop) const {
  return getTerm<arith::AddFOp>(loop, /*identity=*/0);
}

std::optional<Element> Element::getConjunct(unsigned loop) const {
  return getTerm<arith::AndIOp>(loop, /*identity=*/1);
}

/// The operands of a maximum or, unless `isMaximum`, of a minimum, or none.
static SmallVector<Element, 2> getExtremumOperands(Element element,
                                                   bool isMaximum) {
  for (auto operands : {isMaximum ? element.getOperandsOf<arith::MaximumFOp>()
                                  : element.getOperandsOf<arith::MinimumFOp>(),
                        isMaximum ? element.getOperandsOf<arith::MaxNumFOp>()
                                  : element.getOperandsOf<arith::MinNumFOp>()})
    if (!operands.empty())
      return operands;

  auto choice = element.getOperandsOf<arith::SelectOp>();
  auto test =
      choice.empty() ? nullptr : choice[0].getDefiningOp<arith::CmpFOp>();
  if (!test)
    return {};
  using enum arith::CmpFPredicate;
  auto compared = choice[0].getOperandsOf<arith::CmpFOp>();
  if (llvm::is_contained({OLT, OLE, ULT, ULE}, test.getPredicate()))
    std::swap(compared[0], compared[1]);
  else if (!llvm::is_contained({OGT, OGE, UGT, UGE}, test.getPredicate()))
    return {};
  auto isSame = [](Element lhs, Element rhs) {
    return lhs == rhs ||
           (lhs.getConstant() && lhs.getConstant() == rhs.getConstant());
  };
  if (!isSame(compared[!isMaximum], choice[1]) ||
      !isSame(compared[isMaximum], choice[2]))
    return {};
  return compared;
}

Clamp Element::stripClamps() const {
  Clamp clamp = {*this, -INFINITY, INFINITY};
  // Either bound may be the outer one.
  for (bool isLower : {true, false, true}) {
    double &bound = isLower ? clamp.lowest : clamp.highest;
    auto operands = getExtremumOperands(clamp.operand, isLower);
    if (operands.empty() || !std::isinf(bound))
      continue;
    if (operands[0].getConstant())
      std::swap(operands[0], operands[1]);
    if (std::optional<double> number = operands[1].getConstant()) {
      clamp.operand = operands[0];
      bound = *number;
    }
  }
  return clamp;
}

/// Splits `element` into what it scales and a constant factor.
static std::optional<std::pair<Element, double>> splitScaling(Element element) {
  for (auto [scaled, factor] : element.getCommutedOperandsOf<arith::MulFOp>())
    if (std::optional<double> constant = factor.getConstant())
      return {{scaled, *constant}};
  if (auto operands = element.getOperandsOf<arith::DivFOp>(); !operands.empty())
    if (std::optional<double> constant = operands[1].getConstant())
      return {{operands[0], 1 / *constant}};
  return std::nullopt;
}

std::optional<double>
Element::matchScaled(function_ref<bool(Element)> matches) const {
  Element element = *this;
  double factor = 1;
  for (int scalings = 0; !matches(element); ++scalings) {
    std::optional<std::pair<Element, double>> split = splitScaling(element);
    if (!split || scalings == kMaxScalings)
      return std::nullopt;
    element = split->first;
    factor *= split->second;
  }
  return factor;
}
