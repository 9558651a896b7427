//===- Scalar.h - Formulas in payloads --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_SCALAR_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_SCALAR_H

#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::asp {

/// A floating-point value whose operators build ops, so that a payload reads
/// like its formula.
class Scalar {
public:
  Scalar(ImplicitLocOpBuilder &builder, Value value)
      : builder(&builder), value(value) {}

  operator Value() const { return value; }
  Type getType() const { return value.getType(); }

  /// A constant of this value's type.
  Scalar constant(double number) const;
  Scalar to(Type type) const;
  /// This value if `condition` holds, and otherwise +0.0.
  Scalar where(Value condition) const;
  Scalar whereNot(Value condition) const;
  /// These propagate a NaN.
  Scalar min(double bound) const;
  Scalar max(double bound) const;

  template <typename OpTy, typename... Others>
  Scalar apply(Others... others) const {
    return {*builder, builder->createOrFold<OpTy>(value, Value(others)...)};
  }

  Scalar operator-() const;
  Scalar operator+(Scalar other) const;
  Scalar operator-(Scalar other) const;
  Scalar operator*(Scalar other) const;
  Scalar operator/(Scalar other) const;
  Scalar operator+(double other) const { return *this + constant(other); }
  Scalar operator-(double other) const { return *this - constant(other); }
  Scalar operator*(double other) const { return *this * constant(other); }
  friend Scalar operator-(double lhs, Scalar rhs) {
    return rhs.constant(lhs) - rhs;
  }
  friend Scalar operator/(double lhs, Scalar rhs) {
    return rhs.constant(lhs) / rhs;
  }

  /// These give an `i1`, which is false for a NaN.
  Value operator>(Scalar other) const;
  Value operator>=(Scalar other) const;
  Value equals(Scalar other) const;

private:
  ImplicitLocOpBuilder *builder;
  Value value;
};

/// The type to compute with elements of `type` in: at least `f32`.
Type getWideType(Type type);

/// A function of one element of each input. All have one type, which is at
/// least `f32` and as wide as any of the tensors.
using Formula = function_ref<Scalar(ArrayRef<Scalar>)>;

/// Builds the tensor of `type` that `map` indexes and `formula` fills.
Access createMap(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                 AffineMap map, Type type, Formula formula);

/// Likewise, but sums `formula` over the loops that `map` lacks.
Access createSum(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                 AffineMap map, Type type, Formula formula);

/// The largest element of `input` over the loops that `map` lacks.
Access createMax(ImplicitLocOpBuilder &builder, Access input, AffineMap map);

/// The number of elements along the given dimensions of `tensor`, as a `type`.
Scalar countElements(ImplicitLocOpBuilder &builder, Value tensor,
                     ArrayRef<int64_t> dimensions, Type type);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_SCALAR_H
