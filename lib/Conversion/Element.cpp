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

std::optional<double> Element::getConstant() const {
  Value origin = getOrigin().value;
  if (APInt integer; matchPattern(origin, m_ConstantInt(&integer)))
    return integer.signedRoundToDouble();
  APFloat number(0.0);
  if (!matchPattern(origin, m_ConstantFloat(&number)))
    return std::nullopt;
  return FloatAttr::getValueAsDouble(number);
}

std::optional<Element> Element::getSummand(unsigned loop) const {
  Element origin = getOrigin();
  auto op = origin.value.getDefiningOp<linalg::LinalgOp>();
  if (!op || op.getNumReductionLoops() != 1 || !hasSimpleAccesses(op) ||
      origin.map.isFunctionOfDim(loop))
    return std::nullopt;

  OpOperand *init = op.getTiedOpOperand(cast<OpResult>(origin.value));
  AffineMap outputMap = op.getMatchingIndexingMap(init);
  Value accumulator = op.getMatchingBlockArgument(init);
  auto add =
      op.getMatchingYieldValue(init)->get().getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), accumulator) ||
      !isZeroTensor(init->get()) ||
      getUnusedDimsBitVector(outputMap).count() != 1)
    return std::nullopt;
  return Element(add.getLhs() == accumulator ? add.getRhs() : add.getLhs(),
                 getProducerLoops(outputMap, origin.map,
                                  getAffineDimExpr(loop, map.getContext())));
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
