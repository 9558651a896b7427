//===- Size.h - Symbolic sizes ----------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ONNX computes shapes with tensors. The importer evaluates those computations
// instead, as polynomials over the inputs' named dimensions. Unlike an
// AffineExpr, a polynomial is canonical for products such as batch * sequence,
// which reshapes need to compare and divide.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_SIZE_H
#define SPARSE_OPT_LIB_TARGET_ONNX_SIZE_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/ConstantRange.h"

#include <map>
#include <set>

namespace mlir::asp {

/// An integer polynomial over the variables of a `SizeSolver`.
class Size {
public:
  Size(int64_t constant = 0);

  std::optional<int64_t> getConstant() const;
  bool isConstant() const { return getConstant().has_value(); }
  /// The number of factors in all terms.
  size_t getComplexity() const;
  size_t getNumTerms() const { return terms.size(); }
  /// The most variables that one term multiplies.
  size_t getDegree() const;
  /// The sum of the coefficients' absolute values, which saturates.
  uint64_t getMagnitude() const;
  /// The quotient, if `divisor` is one term that divides every term here.
  std::optional<Size> divideExactly(const Size &divisor) const;

  Size operator+(const Size &other) const;
  Size operator-(const Size &other) const { return *this + other * -1; }
  Size operator*(const Size &other) const;
  /// Whether the two are equal for all values of the variables.
  bool operator==(const Size &other) const = default;

private:
  friend class SizeSolver;
  /// A product of variables, in ascending order.
  using Monomial = std::vector<unsigned>;

  static Size ofVariable(unsigned variable);
  std::optional<unsigned> getVariable() const;
  void addTerm(const Monomial &monomial, int64_t coefficient);

  std::map<Monomial, int64_t> terms;
};

using Shape = SmallVector<Size, 4>;

Size getProduct(ArrayRef<Size> sizes);

/// The sizes as MLIR spells them, with `kDynamic` for all but constants.
SmallVector<int64_t> getStaticShape(ArrayRef<Size> shape);

/// The sizes of such a shape, with one for `kDynamic`.
Shape getFixedSizes(ArrayRef<int64_t> shape);

/// Proves facts about sizes, and asserts those that it cannot prove. All its IR
/// goes to the end of one block, which is to run before anything else.
class SizeSolver {
public:
  explicit SizeSolver(Block *prologue, Location loc)
      : builder(ImplicitLocOpBuilder::atBlockEnd(loc, prologue)) {}

  void setLoc(Location loc) { builder.setLoc(loc); }

  /// The variable called `name`, which dimension `dim` of `tensor` has.
  Size getDimension(StringRef name, Value tensor, int64_t dim);

  Size getMin(const Size &lhs, const Size &rhs);
  Size getMax(const Size &lhs, const Size &rhs);
  /// Rounds toward zero. The divisor must be known to be positive.
  Size getQuotient(const Size &dividend, const Size &divisor);
  /// How many of `start`, `start + step` and so on come before `end`.
  Size countSteps(const Size &start, const Size &end, int64_t step);

  /// Whether `lhs <= rhs` is proved.
  bool isAtMost(const Size &lhs, const Size &rhs) const;
  /// Whether `lhs < rhs` is proved.
  bool isLess(const Size &lhs, const Size &rhs) const;

  /// These fail if the fact is disproved. Otherwise it holds from here on, if
  /// need be through a `cf.assert` with the given message.
  LogicalResult assumeAtMost(const Size &lhs, const Size &rhs,
                             const Twine &message);
  LogicalResult assumeEqual(const Size &lhs, const Size &rhs,
                            const Twine &message);

  /// Replaces variables by what they have been assumed to equal.
  Size simplify(const Size &size) const;

  Value getValue(const Size &size);
  OpFoldResult getFoldResult(const Size &size);
  SmallVector<OpFoldResult> getFoldResults(ArrayRef<Size> sizes);

  std::string describe(const Size &size) const;
  std::string describeShape(ArrayRef<Size> shape) const;

private:
  /// A named dimension, or the result of an operation that polynomials lack.
  struct Variable {
    std::string name;
    Value value;
    llvm::ConstantRange range;
    std::optional<Size> replacement;
  };
  using Terms = decltype(Size::terms);

  /// What `variable` has been assumed to equal, or else itself.
  Size resolve(unsigned variable) const;
  Size addVariable(std::string name, Value value, llvm::ConstantRange range);
  /// The variable that holds the result of `OpTy`.
  template <typename OpTy>
  Size derive(StringRef name, const Size &lhs, const Size &rhs,
              llvm::ConstantRange range);
  llvm::ConstantRange getRange(const Size &size) const;
  /// Records that `size` lies in `range`.
  void narrow(const Size &size, const llvm::ConstantRange &range);
  void emitAssert(arith::CmpIPredicate predicate, const Size &lhs,
                  const Size &rhs, const Twine &message);

  ImplicitLocOpBuilder builder;
  std::vector<Variable> variables;
  llvm::StringMap<Size> dimensions;
  std::map<std::tuple<StringRef, Terms, Terms>, Size> derived;
  std::map<Terms, Value> values;
  /// Polynomials that have been asserted not to be negative.
  std::set<Terms> nonNegative;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_SIZE_H
