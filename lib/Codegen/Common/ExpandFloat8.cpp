//===- ExpandFloat8.cpp - Conversions of 8-bit floats ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandFloat8.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/TypeUtilities.h"

#include <bit>

using namespace mlir;
using arith::CmpIPredicate;

/// The mantissa bits that `f32` has and `f8E4M3FN` lacks.
static constexpr int kDroppedBits = 20;
/// The difference of the two exponent biases, placed as in an `f8E4M3FN`.
static constexpr int kRebias = (127 - 7) << 3;
static constexpr int kNaNCode = 0x7f, kSmallestNormalCode = 8;
/// The last place of this number is the smallest `f8E4M3FN`, so its low bits
/// count subnormal values.
static constexpr float kSubnormalBase = 0x1p14f;

namespace {
/// Builds ops on scalars, or on vectors of one shape.
struct BitBuilder : ImplicitLocOpBuilder {
  BitBuilder(Operation *op, OpBuilder &builder)
      : ImplicitLocOpBuilder(op->getLoc(), builder),
        vector(dyn_cast<VectorType>(op->getResult(0).getType())) {}

  Type shaped(Type element) { return vector ? vector.clone(element) : element; }
  Value bits(int32_t value) {
    return createScalarOrSplatConstant(*this, getLoc(), shaped(getI32Type()),
                                       value);
  }
  Value bitsOf(float value) { return bits(std::bit_cast<int32_t>(value)); }
  template <typename Op>
  Value convert(Value value, Type element) {
    return createOrFold<Op>(shaped(element), value);
  }
  template <typename Op>
  Value apply(Value lhs, Value rhs) {
    return Op::create(*this, lhs, rhs);
  }
  /// Applies a floating-point op to two bit patterns.
  template <typename Op>
  Value applyAsFloats(Value lhs, Value rhs) {
    lhs = convert<arith::BitcastOp>(lhs, getF32Type());
    rhs = convert<arith::BitcastOp>(rhs, getF32Type());
    return convert<arith::BitcastOp>(apply<Op>(lhs, rhs), getI32Type());
  }
  Value selectIfBelow(Value lhs, Value rhs, Value below, Value otherwise) {
    return arith::SelectOp::create(
        *this, arith::CmpIOp::create(*this, CmpIPredicate::ult, lhs, rhs),
        below, otherwise);
  }

  VectorType vector;
};
} // namespace

static LogicalResult expandExtension(arith::ExtFOp op,
                                     PatternRewriter &rewriter) {
  if (!isa<Float8E4M3FNType>(getElementTypeOrSelf(op.getIn())))
    return failure();
  BitBuilder b(op, rewriter);
  Value code = b.convert<arith::ExtSIOp>(
      b.convert<arith::BitcastOp>(op.getIn(), b.getI8Type()), b.getI32Type());
  Value sign = b.apply<arith::AndIOp>(code, b.bitsOf(-0.0f));
  code = b.apply<arith::AndIOp>(code, b.bits(kNaNCode));

  Value normal = b.apply<arith::AddIOp>(code, b.bits(kRebias));
  normal = b.apply<arith::ShLIOp>(normal, b.bits(kDroppedBits));
  Value base = b.bitsOf(kSubnormalBase);
  Value subnormal =
      b.applyAsFloats<arith::SubFOp>(b.apply<arith::OrIOp>(code, base), base);
  Value bits =
      b.selectIfBelow(code, b.bits(kSmallestNormalCode), subnormal, normal);
  Value nan = b.bitsOf(std::numeric_limits<float>::quiet_NaN());
  bits = b.selectIfBelow(code, b.bits(kNaNCode), bits, nan);

  Value result = b.convert<arith::BitcastOp>(b.apply<arith::OrIOp>(bits, sign),
                                             b.getF32Type());
  Type type = getElementTypeOrSelf(op.getType());
  if (type.getIntOrFloatBitWidth() < 32)
    result = b.convert<arith::TruncFOp>(result, type);
  else if (!type.isF32())
    result = b.convert<arith::ExtFOp>(result, type);
  rewriter.replaceOp(op, result);
  return success();
}

/// Rounds to nearest, ties to even. What is too large becomes NaN.
static LogicalResult expandTruncation(arith::TruncFOp op,
                                      PatternRewriter &rewriter) {
  Type type = getElementTypeOrSelf(op.getType());
  Type source = getElementTypeOrSelf(op.getIn());
  if (!isa<Float8E4M3FNType>(type) || source.getIntOrFloatBitWidth() > 32 ||
      op.getRoundingmode())
    return failure();
  BitBuilder b(op, rewriter);
  Value bits = op.getIn();
  if (!source.isF32())
    bits = b.convert<arith::ExtFOp>(bits, b.getF32Type());
  bits = b.convert<arith::BitcastOp>(bits, b.getI32Type());
  Value sign = b.apply<arith::AndIOp>(bits, b.bitsOf(-0.0f));
  bits = b.apply<arith::XOrIOp>(bits, sign);

  Value dropped = b.bits(kDroppedBits);
  Value isOdd = b.apply<arith::ShRUIOp>(bits, dropped);
  isOdd = b.apply<arith::AndIOp>(isOdd, b.bits(1));
  Value normal = b.apply<arith::AddIOp>(bits, isOdd);
  normal =
      b.apply<arith::AddIOp>(normal, b.bits((1 << (kDroppedBits - 1)) - 1));
  normal = b.apply<arith::ShRUIOp>(normal, dropped);
  normal = b.apply<arith::SubIOp>(normal, b.bits(kRebias));
  Value base = b.bitsOf(kSubnormalBase);
  Value subnormal =
      b.apply<arith::SubIOp>(b.applyAsFloats<arith::AddFOp>(bits, base), base);

  Value code = b.selectIfBelow(bits, b.bitsOf(0x1p-6f), subnormal, normal);
  code = b.apply<arith::MinUIOp>(code, b.bits(kNaNCode));
  code = b.apply<arith::OrIOp>(code, b.apply<arith::ShRUIOp>(sign, b.bits(24)));
  rewriter.replaceOp(
      op, b.convert<arith::BitcastOp>(
              b.convert<arith::TruncIOp>(code, b.getI8Type()), type));
  return success();
}

void asp::populateFloat8ExpansionPatterns(RewritePatternSet &patterns) {
  patterns.add(expandExtension).add(expandTruncation);
}
