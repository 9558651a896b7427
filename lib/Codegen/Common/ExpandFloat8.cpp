//===- ExpandFloat8.cpp - Conversions of 8-bit and 4-bit floats -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandFloat8.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/TypeUtilities.h"

#include <bit>
#include <cmath>

using namespace mlir;
using arith::CmpIPredicate;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

namespace {
/// The constants of a narrow type, as bit patterns without the sign.
struct Format {
  static std::optional<Format> of(Type type) {
    if (!isa<Float8E4M3FNType, Float8E4M3FNUZType, Float8E5M2Type,
             Float8E5M2FNUZType, Float4E2M1FNType>(type))
      return std::nullopt;
    return Format(cast<FloatType>(type).getFloatSemantics());
  }

  explicit Format(const llvm::fltSemantics &semantics) {
    constexpr int kMantissaBits = 23, kBias = 127;
    auto getCode = [](const APFloat &value) {
      return static_cast<int>(value.bitcastToAPInt().getZExtValue());
    };
    int mantissaBits =
        static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1;
    int minExponent = APFloat::semanticsMinExponent(semantics);
    width = static_cast<int>(APFloat::semanticsSizeInBits(semantics));
    droppedBits = kMantissaBits - mantissaBits;
    rebias = (kBias - 1 + minExponent) << mantissaBits;
    smallestNormal = 1 << mantissaBits;
    smallestNormalValue = std::ldexp(1.0f, minExponent);
    subnormalBase = std::ldexp(smallestNormalValue, droppedBits);
    largest = getCode(APFloat::getLargest(semantics));
    nan = APFloat::semanticsHasNaN(semantics)
              ? getCode(APFloat::getNaN(semantics))
              : largest;
    hasInfinity = APFloat::semanticsHasInf(semantics);
  }

  int getSignBit() const { return 1 << (width - 1); }
  /// Whether the pattern of -0 stands for NaN instead.
  bool hasUnsignedZero() const { return nan == getSignBit(); }

  int width;
  /// The mantissa bits that `f32` has and this type lacks.
  int droppedBits;
  /// The difference of the two exponent biases, placed as in this type.
  int rebias;
  /// An infinity follows `largest`. A type with no NaN has `largest` as `nan`.
  int smallestNormal, largest, nan;
  bool hasInfinity;
  float smallestNormalValue;
  /// The last place of this number is the type's smallest, so its low bits
  /// count subnormal values.
  float subnormalBase;
};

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
  Value selectIfEqual(Value lhs, Value rhs, Value equal, Value otherwise) {
    return selectIfBelow(apply<arith::XOrIOp>(lhs, rhs), bits(1), equal,
                         otherwise);
  }

  VectorType vector;
};
} // namespace

static LogicalResult expandExtension(arith::ExtFOp op,
                                     PatternRewriter &rewriter) {
  std::optional<Format> format = Format::of(getElementTypeOrSelf(op.getIn()));
  if (!format)
    return failure();
  BitBuilder b(op, rewriter);
  Value whole = b.convert<arith::ExtSIOp>(
      b.convert<arith::BitcastOp>(op.getIn(), b.getIntegerType(format->width)),
      b.getI32Type());
  Value sign = b.apply<arith::AndIOp>(whole, b.bitsOf(-0.0f));
  Value code = b.apply<arith::AndIOp>(whole, b.bits(format->getSignBit() - 1));

  Value normal = b.apply<arith::AddIOp>(code, b.bits(format->rebias));
  normal = b.apply<arith::ShLIOp>(normal, b.bits(format->droppedBits));
  Value base = b.bitsOf(format->subnormalBase);
  Value subnormal =
      b.applyAsFloats<arith::SubFOp>(b.apply<arith::OrIOp>(code, base), base);
  Value bits =
      b.selectIfBelow(code, b.bits(format->smallestNormal), subnormal, normal);
  Value special = b.bitsOf(std::numeric_limits<float>::quiet_NaN());
  if (format->hasUnsignedZero())
    bits = b.selectIfEqual(whole, b.bits(-format->getSignBit()), special, bits);
  if (format->hasInfinity)
    special = b.selectIfEqual(code, b.bits(format->largest + 1),
                              b.bitsOf(kInfinity), special);
  bits = b.selectIfBelow(code, b.bits(format->largest + 1), bits, special);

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

/// Rounds to nearest, ties to even. What is too large becomes an infinity if
/// the type has one, else NaN, else the largest value.
static LogicalResult expandTruncation(arith::TruncFOp op,
                                      PatternRewriter &rewriter) {
  Type type = getElementTypeOrSelf(op.getType());
  Type source = getElementTypeOrSelf(op.getIn());
  std::optional<Format> format = Format::of(type);
  if (!format || source.getIntOrFloatBitWidth() > 32 || op.getRoundingmode())
    return failure();
  BitBuilder b(op, rewriter);
  Value bits = op.getIn();
  if (!source.isF32())
    bits = b.convert<arith::ExtFOp>(bits, b.getF32Type());
  bits = b.convert<arith::BitcastOp>(bits, b.getI32Type());
  Value sign = b.apply<arith::AndIOp>(bits, b.bitsOf(-0.0f));
  bits = b.apply<arith::XOrIOp>(bits, sign);

  Value dropped = b.bits(format->droppedBits);
  Value isOdd = b.apply<arith::ShRUIOp>(bits, dropped);
  isOdd = b.apply<arith::AndIOp>(isOdd, b.bits(1));
  Value normal = b.apply<arith::AddIOp>(bits, isOdd);
  normal = b.apply<arith::AddIOp>(normal,
                                  b.bits((1 << (format->droppedBits - 1)) - 1));
  normal = b.apply<arith::ShRUIOp>(normal, dropped);
  normal = b.apply<arith::SubIOp>(normal, b.bits(format->rebias));
  Value base = b.bitsOf(format->subnormalBase);
  Value subnormal =
      b.apply<arith::SubIOp>(b.applyAsFloats<arith::AddFOp>(bits, base), base);

  Value code = b.selectIfBelow(bits, b.bitsOf(format->smallestNormalValue),
                               subnormal, normal);
  code = b.apply<arith::MinUIOp>(
      code, b.bits(format->hasInfinity ? format->largest + 1 : format->nan));
  if (format->hasInfinity)
    code =
        b.selectIfBelow(b.bitsOf(kInfinity), bits, b.bits(format->nan), code);
  if (format->hasUnsignedZero())
    sign = b.selectIfEqual(code, b.bits(0), code, sign);
  code = b.apply<arith::OrIOp>(
      code, b.apply<arith::ShRUIOp>(sign, b.bits(32 - format->width)));
  code = b.convert<arith::TruncIOp>(code, b.getIntegerType(format->width));
  rewriter.replaceOp(op, b.convert<arith::BitcastOp>(code, type));
  return success();
}

void asp::populateFloat8ExpansionPatterns(RewritePatternSet &patterns) {
  patterns.add(expandExtension).add(expandTruncation);
}
