//===- ScalarRules.cpp - Derivatives of arith and math ops ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::asp;

/// The gradient of the operand `x` of a function whose result `y` has the
/// gradient `g`, or null if `op` is no such function.
static Value differentiateUnary(Operation *op, Scalar x, Scalar y, Scalar g) {
  using namespace std::numbers;
  auto gaussian = [&] {
    return (-(x * x)).apply<math::ExpOp>() * (2 * inv_sqrtpi);
  };
  // Where a sigmoid's power overflows, its gradient is zero rather than NaN.
  auto timesPower = [&](Scalar power) {
    return (g * power).whereNot(g.equals(g.constant(0)));
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::NegFOp) { return -g; })
      .Case<arith::ExtFOp, arith::TruncFOp>(
          [&](auto) { return g.to(x.getType()); })
      .Case([&](math::AbsFOp) {
        Scalar zero = x.constant(0), negated = (-g).where(zero > x);
        return g.where(x > zero) + negated;
      })
      .Case([&](math::ExpOp) { return timesPower(y); })
      .Case([&](math::Exp2Op) { return timesPower(y * ln2); })
      .Case([&](math::ExpM1Op) { return timesPower(y + 1); })
      .Case([&](math::LogOp) { return g / x; })
      .Case([&](math::Log2Op) { return g / (x * ln2); })
      .Case([&](math::Log10Op) { return g / (x * ln10); })
      .Case([&](math::Log1pOp) { return g / (x + 1); })
      .Case([&](math::SqrtOp) { return g / (y * 2); })
      .Case([&](math::RsqrtOp) { return g * y / (x * -2); })
      .Case([&](math::ErfOp) { return g * gaussian(); })
      .Case([&](math::ErfcOp) { return -(g * gaussian()); })
      .Case([&](math::TanhOp) { return g * (1 - y * y); })
      .Case([&](math::SinOp) { return g * x.apply<math::CosOp>(); })
      .Case([&](math::CosOp) { return -(g * x.apply<math::SinOp>()); })
      .Case([&](math::TanOp) { return g * (y * y + 1); })
      .Case([&](math::AtanOp) { return g / (x * x + 1); })
      .Default([](Operation *) { return Value(); });
}

/// The gradient of `x`, which competes with `other` for the result. Two
/// operands that both need a gradient share it at a tie. Against a constant, as
/// in ReLU, a tie gives none.
static Scalar differentiateExtremum(bool isMax, Scalar x, Scalar other,
                                    Scalar g, const Gradients &gradients) {
  Scalar won = g.where(isMax ? x > other : other > x);
  if (!gradients.isNeeded(other))
    return won;
  return won + (g * 0.5).where(x.equals(other));
}

/// As `differentiateUnary`, for the operand `use` of an op that has several.
static Value differentiateOperand(ImplicitLocOpBuilder &builder, OpOperand &use,
                                  Scalar y, Scalar g,
                                  const Gradients &gradients) {
  Operation *op = use.getOwner();
  unsigned index = use.getOperandNumber();
  Scalar x(builder, use.get());
  Scalar other(builder, op->getOperand(index == 0 ? 1 : 0));
  auto differentiateBase = [&](Scalar exponent, Scalar lowerPower) {
    return (g * exponent * lowerPower).whereNot(exponent.equals(x.constant(0)));
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::AddFOp) { return g; })
      .Case([&](arith::SubFOp) { return index == 0 ? g : -g; })
      .Case([&](arith::MulFOp) { return g * other; })
      .Case(
          [&](arith::DivFOp) { return index == 0 ? g / other : -(g * y / x); })
      .Case([&](math::FmaOp) { return index == 2 ? g : g * other; })
      .Case<arith::MaximumFOp, arith::MaxNumFOp>([&](auto) {
        return differentiateExtremum(/*isMax=*/true, x, other, g, gradients);
      })
      .Case<arith::MinimumFOp, arith::MinNumFOp>([&](auto) {
        return differentiateExtremum(/*isMax=*/false, x, other, g, gradients);
      })
      .Case([&](arith::SelectOp) {
        return index == 1 ? g.where(other) : g.whereNot(other);
      })
      .Case([&](math::PowFOp) {
        if (index == 0)
          return differentiateBase(other, x.apply<math::PowFOp>(other - 1));
        return (g * y * other.apply<math::LogOp>())
            .whereNot(other.equals(x.constant(0)));
      })
      .Case([&](math::FPowIOp) {
        Value lower = builder.createOrFold<arith::SubIOp>(
            other, arith::ConstantIntOp::create(builder, other.getType(), 1));
        Scalar exponent(
            builder, builder.createOrFold<arith::SIToFPOp>(x.getType(), other));
        return differentiateBase(exponent, x.apply<math::FPowIOp>(lower));
      })
      .Default([](Operation *) { return Value(); });
}

LogicalResult asp::differentiateScalar(ImplicitLocOpBuilder &builder,
                                       Operation *op, Gradients &gradients) {
  if (op->getNumResults() != 1 || op->getNumRegions() != 0 ||
      !isa<FloatType>(op->getResult(0).getType()))
    return failure();
  // These are constant almost everywhere.
  if (isa<math::CeilOp, math::FloorOp, math::RoundEvenOp, math::RoundOp,
          math::TruncOp>(op))
    return success();

  Scalar y(builder, op->getResult(0)), g(builder, gradients.get(y));
  for (OpOperand &use : op->getOpOperands()) {
    if (!gradients.isNeeded(use.get()))
      continue;
    Value term = op->getNumOperands() == 1
                     ? differentiateUnary(op, {builder, use.get()}, y, g)
                     : differentiateOperand(builder, use, y, g, gradients);
    if (!term)
      return failure();
    gradients.add(builder, use.get(), term);
  }
  return success();
}
