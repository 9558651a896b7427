//===- Size.cpp - Symbolic sizes ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Size.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::asp;
using llvm::ConstantRange;

//===----------------------------------------------------------------------===//
// Size
//===----------------------------------------------------------------------===//

Size::Size(int64_t constant) { addTerm({}, constant); }

Size Size::ofVariable(unsigned variable) {
  Size size;
  size.addTerm({variable}, 1);
  return size;
}

// Coefficients wrap around, as the model's own integers would.
void Size::addTerm(const Monomial &monomial, int64_t coefficient) {
  int64_t &sum = terms[monomial];
  llvm::AddOverflow(sum, coefficient, sum);
  if (sum == 0)
    terms.erase(monomial);
}

std::optional<int64_t> Size::getConstant() const {
  if (terms.empty())
    return 0;
  if (terms.size() == 1 && terms.begin()->first.empty())
    return terms.begin()->second;
  return std::nullopt;
}

std::optional<unsigned> Size::getVariable() const {
  if (terms.size() != 1)
    return std::nullopt;
  const auto &[monomial, coefficient] = *terms.begin();
  if (monomial.size() != 1 || coefficient != 1)
    return std::nullopt;
  return monomial.front();
}

size_t Size::getComplexity() const {
  size_t factors = 0;
  for (const Monomial &monomial : llvm::make_first_range(terms))
    factors += monomial.size() + 1;
  return factors;
}

size_t Size::getDegree() const {
  size_t degree = 0;
  for (const Monomial &monomial : llvm::make_first_range(terms))
    degree = std::max(degree, monomial.size());
  return degree;
}

uint64_t Size::getMagnitude() const {
  uint64_t sum = 0;
  for (int64_t coefficient : llvm::make_second_range(terms))
    sum = llvm::SaturatingAdd(sum, llvm::AbsoluteValue(coefficient));
  return sum;
}

std::optional<Size> Size::divideExactly(const Size &divisor) const {
  if (divisor.terms.size() != 1 || divisor.terms.begin()->second < 0)
    return std::nullopt;
  const auto &[factors, scale] = *divisor.terms.begin();
  Size quotient;
  for (const auto &[monomial, coefficient] : terms) {
    if (coefficient % scale != 0 || !std::ranges::includes(monomial, factors))
      return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(monomial, factors, std::back_inserter(rest));
    quotient.addTerm(rest, coefficient / scale);
  }
  return quotient;
}

Size Size::operator+(const Size &other) const {
  Size sum = *this;
  for (const auto &[monomial, coefficient] : other.terms)
    sum.addTerm(monomial, coefficient);
  return sum;
}

Size Size::operator*(const Size &other) const {
  Size product;
  for (const auto &[lhs, lhsCoefficient] : terms) {
    for (const auto &[rhs, rhsCoefficient] : other.terms) {
      Monomial monomial;
      std::ranges::merge(lhs, rhs, std::back_inserter(monomial));
      int64_t coefficient;
      llvm::MulOverflow(lhsCoefficient, rhsCoefficient, coefficient);
      product.addTerm(monomial, coefficient);
    }
  }
  return product;
}

Size asp::getProduct(ArrayRef<Size> sizes) {
  return llvm::accumulate(sizes, Size(1), std::multiplies<>());
}

SmallVector<int64_t> asp::getStaticShape(ArrayRef<Size> shape) {
  return llvm::map_to_vector(shape, [](const Size &size) {
    return size.getConstant().value_or(ShapedType::kDynamic);
  });
}

Shape asp::getFixedSizes(ArrayRef<int64_t> shape) {
  return llvm::map_to_vector<4>(shape, [](int64_t size) {
    return Size(ShapedType::isDynamic(size) ? 1 : size);
  });
}

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

/// Ranges are wide enough that products of dimensions do not wrap.
static APInt widen(int64_t value) {
  return APInt(/*numBits=*/512, value, /*isSigned=*/true);
}

static ConstantRange getClosedRange(const APInt &min, const APInt &max) {
  return ConstantRange::getNonEmpty(min, max + 1);
}

Size SizeSolver::addVariable(std::string name, Value value,
                             ConstantRange range) {
  // A derived name spells out its operands, so it could double at each step.
  constexpr size_t kLongestName = 200;
  if (name.size() > kLongestName)
    name =
        llvm::json::fixUTF8(StringRef(name).take_front(kLongestName)) + "...";
  variables.push_back({std::move(name), value, std::move(range), {}});
  return Size::ofVariable(variables.size() - 1);
}

Size SizeSolver::getDimension(StringRef name, Value tensor, int64_t dim) {
  auto [entry, isNew] = dimensions.try_emplace(name);
  if (isNew)
    entry->second = addVariable(
        name.str(), tensor::DimOp::create(builder, tensor, getValue(dim)),
        getClosedRange(widen(0), widen(int64_t(1) << 48)));
  return entry->second;
}

template <typename OpTy>
Size SizeSolver::derive(StringRef name, const Size &lhs, const Size &rhs,
                        ConstantRange range) {
  auto [entry, isNew] = derived.try_emplace({name, lhs.terms, rhs.terms});
  if (isNew) {
    Value lhsValue = getValue(lhs), rhsValue = getValue(rhs);
    // The division must not trap, even if it is moved above its assertion.
    if (std::is_same_v<OpTy, arith::DivSIOp> && !rhs.isConstant())
      rhsValue = arith::MaxSIOp::create(builder, rhsValue, getValue(1));
    entry->second = addVariable(
        (name + "(" + describe(lhs) + ", " + describe(rhs) + ")").str(),
        OpTy::create(builder, lhsValue, rhsValue), std::move(range));
  }
  return simplify(entry->second);
}

Size SizeSolver::getMin(const Size &lhs, const Size &rhs) {
  if (isAtMost(lhs, rhs))
    return lhs;
  if (isAtMost(rhs, lhs))
    return rhs;
  return derive<arith::MinSIOp>("min", lhs, rhs,
                                getRange(lhs).smin(getRange(rhs)));
}

Size SizeSolver::getMax(const Size &lhs, const Size &rhs) {
  if (isAtMost(lhs, rhs))
    return rhs;
  if (isAtMost(rhs, lhs))
    return lhs;
  return derive<arith::MaxSIOp>("max", lhs, rhs,
                                getRange(lhs).smax(getRange(rhs)));
}

Size SizeSolver::getQuotient(const Size &dividend, const Size &divisor) {
  if (dividend.isConstant() && divisor.isConstant())
    return *dividend.getConstant() / *divisor.getConstant();
  if (std::optional<Size> quotient = dividend.divideExactly(divisor))
    return *quotient;
  return derive<arith::DivSIOp>(
      "div", dividend, divisor,
      getRange(dividend).sdiv(getRange(divisor).smax(widen(1))));
}

Size SizeSolver::countSteps(const Size &start, const Size &end, int64_t step) {
  Size distance = getMax(step > 0 ? end - start : start - end, 0);
  // No range is so long that a larger step would make a difference.
  int64_t stride = std::min(llvm::AbsoluteValue(step), uint64_t(1) << 62);
  if (std::optional<int64_t> constant = distance.getConstant())
    return llvm::divideCeilSigned(*constant, stride);
  if (std::optional<Size> count = distance.divideExactly(stride))
    return *count;
  return getQuotient(distance + (stride - 1), stride);
}

Size SizeSolver::resolve(unsigned variable) const {
  while (const std::optional<Size> &next = variables[variable].replacement) {
    if (next->isConstant())
      return *next;
    variable = *next->getVariable();
  }
  return Size::ofVariable(variable);
}

Size SizeSolver::simplify(const Size &size) const {
  Size sum;
  for (const auto &[monomial, coefficient] : size.terms) {
    Size term = coefficient;
    for (unsigned variable : monomial)
      term = term * resolve(variable);
    sum = sum + term;
  }
  return sum;
}

//===----------------------------------------------------------------------===//
// Facts
//===----------------------------------------------------------------------===//

ConstantRange SizeSolver::getRange(const Size &size) const {
  ConstantRange sum(widen(0));
  Size simplified = simplify(size);
  for (const auto &[monomial, coefficient] : simplified.terms) {
    ConstantRange term(widen(coefficient));
    for (unsigned variable : monomial)
      term = term.smul_sat(variables[variable].range);
    sum = sum.sadd_sat(term);
  }
  return sum;
}

bool SizeSolver::isAtMost(const Size &lhs, const Size &rhs) const {
  // Ranges come first, as the difference of extreme constants would wrap.
  ConstantRange lhsRange = getRange(lhs), rhsRange = getRange(rhs);
  if (lhsRange.getSignedMax().sle(rhsRange.getSignedMin()))
    return true;
  if (lhsRange.getSignedMin().sgt(rhsRange.getSignedMax()))
    return false;
  Size difference = simplify(rhs - lhs);
  return getRange(difference).isAllNonNegative() ||
         nonNegative.contains(difference.terms);
}

bool SizeSolver::isLess(const Size &lhs, const Size &rhs) const {
  return lhs != INT64_MAX && isAtMost(lhs + 1, rhs);
}

void SizeSolver::narrow(const Size &size, const ConstantRange &range) {
  std::optional<unsigned> variable = simplify(size).getVariable();
  if (!variable)
    return;
  ConstantRange &known = variables[*variable].range;
  ConstantRange both = known.intersectWith(range, ConstantRange::Signed);
  if (!both.isEmptySet())
    known = both;
}

void SizeSolver::emitAssert(arith::CmpIPredicate predicate, const Size &lhs,
                            const Size &rhs, const Twine &message) {
  Value lhsValue = getValue(lhs), rhsValue = getValue(rhs);
  Value holds = arith::CmpIOp::create(builder, predicate, lhsValue, rhsValue);
  cf::AssertOp::create(builder, holds, message.str());
}

LogicalResult SizeSolver::assumeAtMost(const Size &lhs, const Size &rhs,
                                       const Twine &message) {
  if (isAtMost(lhs, rhs))
    return success();
  if (isLess(rhs, lhs))
    return failure();
  emitAssert(arith::CmpIPredicate::sle, lhs, rhs, message);
  nonNegative.insert(simplify(rhs - lhs).terms);
  ConstantRange between = getClosedRange(getRange(lhs).getSignedMin(),
                                         getRange(rhs).getSignedMax());
  narrow(lhs, between);
  narrow(rhs, between);
  return success();
}

LogicalResult SizeSolver::assumeEqual(const Size &lhs, const Size &rhs,
                                      const Twine &message) {
  if (isAtMost(lhs, rhs) && isAtMost(rhs, lhs))
    return success();
  if (isLess(lhs, rhs) || isLess(rhs, lhs))
    return failure();
  emitAssert(arith::CmpIPredicate::eq, lhs, rhs, message);
  nonNegative.insert(simplify(lhs - rhs).terms);
  nonNegative.insert(simplify(rhs - lhs).terms);
  narrow(lhs, getRange(rhs));
  narrow(rhs, getRange(lhs));

  // A variable gives way to a constant or an older variable, so there are no
  // cycles.
  auto replace = [&](const Size &from, const Size &to) {
    std::optional<unsigned> variable = from.getVariable();
    if (variable &&
        (to.isConstant() || to.getVariable().value_or(UINT_MAX) < *variable))
      variables[*variable].replacement = to;
  };
  replace(simplify(lhs), simplify(rhs));
  replace(simplify(rhs), simplify(lhs));
  return success();
}

//===----------------------------------------------------------------------===//
// IR and text
//===----------------------------------------------------------------------===//

Value SizeSolver::getValue(const Size &size) {
  Value &sum = values[size.terms];
  if (sum)
    return sum;
  if (std::optional<int64_t> constant = size.getConstant())
    return sum = arith::ConstantIndexOp::create(builder, *constant);

  for (const auto &[monomial, coefficient] : size.terms) {
    Value term = getValue(coefficient);
    for (unsigned variable : monomial)
      term =
          builder.createOrFold<arith::MulIOp>(variables[variable].value, term);
    sum = sum ? builder.createOrFold<arith::AddIOp>(term, sum) : term;
  }
  return sum;
}

OpFoldResult SizeSolver::getFoldResult(const Size &size) {
  if (std::optional<int64_t> constant = size.getConstant())
    return builder.getIndexAttr(*constant);
  return getValue(size);
}

SmallVector<OpFoldResult> SizeSolver::getFoldResults(ArrayRef<Size> sizes) {
  return llvm::map_to_vector(
      sizes, [&](const Size &size) { return getFoldResult(size); });
}

std::string SizeSolver::describe(const Size &size) const {
  std::string text;
  for (const auto &[monomial, coefficient] : llvm::reverse(size.terms)) {
    if (coefficient < 0)
      text += text.empty() ? "-" : " - ";
    else if (!text.empty())
      text += " + ";
    SmallVector<std::string> factors;
    if (uint64_t scale = llvm::AbsoluteValue(coefficient);
        scale != 1 || monomial.empty())
      factors.push_back(std::to_string(scale));
    for (unsigned variable : monomial)
      factors.push_back(variables[variable].name);
    text += llvm::join(factors, " * ");
  }
  return text.empty() ? "0" : text;
}

std::string SizeSolver::describeShape(ArrayRef<Size> shape) const {
  auto sizes = llvm::map_to_vector(
      shape, [&](const Size &size) { return describe(size); });
  return "[" + llvm::join(sizes, ", ") + "]";
}
