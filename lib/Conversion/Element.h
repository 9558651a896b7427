//===- Element.h - Scalar formulas across linalg ops ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The same formula may be spread over many linalg ops or fused into one. An
// Element hides the difference: it walks from a scalar to its operands through
// payloads, views and widening conversions alike.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CONVERSION_ELEMENT_H
#define SPARSE_OPT_LIB_CONVERSION_ELEMENT_H

#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

namespace mlir::asp {

struct Clamp;

/// A scalar as a function of the loops of some loop nest.
class Element {
public:
  explicit Element(Access access) : value(access.tensor), map(access.map) {}
  /// A value in the payload of an op whose loops are given by `loops`.
  Element(Value scalar, AffineMap loops) : value(scalar), map(loops) {}

  /// The nearest tensor that holds this element, if any does.
  std::optional<Access> getAccess() const;

  /// The farthest such tensor, behind all views and conversions.
  std::optional<Access> getSource() const;

  std::optional<double> getConstant(bool isUnsigned = false) const;

  /// Whether the two are computed by the same op at the same indices.
  bool operator==(const Element &other) const;

  /// The op in a payload that computes this element, if it is an `OpTy`.
  template <typename OpTy>
  OpTy getDefiningOp() const {
    Element origin = getOrigin();
    return origin.isTensor() ? OpTy() : origin.value.getDefiningOp<OpTy>();
  }

  /// The operands of the op that computes this element if it is an `OpTy`, and
  /// otherwise none.
  template <typename OpTy>
  SmallVector<Element, 2> getOperandsOf() const {
    Element origin = getOrigin();
    SmallVector<Element, 2> operands;
    if (auto op = origin.value.getDefiningOp<OpTy>(); op && !origin.isTensor())
      for (Value operand : op->getOperands())
        operands.emplace_back(operand, origin.map);
    return operands;
  }

  /// Both orders of the operands of a commutative `OpTy`, or none.
  template <typename OpTy>
  SmallVector<std::pair<Element, Element>, 2> getCommutedOperandsOf() const {
    SmallVector<Element, 2> operands = getOperandsOf<OpTy>();
    if (operands.empty())
      return {};
    return {{operands[0], operands[1]}, {operands[1], operands[0]}};
  }

  /// If this is a sum over one loop, its term, with that loop renamed `loop`.
  std::optional<Element> getSummand(unsigned loop) const;

  /// Likewise for the conjunction of conditions.
  std::optional<Element> getConjunct(unsigned loop) const;

  /// Strips the minima and maxima with constants, however they are spelled.
  Clamp stripClamps() const;

  /// Strips multiplications and divisions by constants until what is left is
  /// accepted by `matches`, and gives their combined factor.
  std::optional<double> matchScaled(function_ref<bool(Element)> matches) const;

private:
  bool isTensor() const { return isa<RankedTensorType>(value.getType()); }
  /// The same number, one step closer to where it is computed.
  std::optional<Element> getPredecessor() const;
  Element getOrigin() const;
  template <typename OpTy>
  std::optional<Element> getTerm(unsigned loop, double identity) const;

  Value value;
  /// The indices of a tensor, or the loops of the op around a scalar.
  AffineMap map;
};

/// An element that is kept within two bounds, which may be infinite.
struct Clamp {
  Element operand;
  double lowest, highest;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CONVERSION_ELEMENT_H
