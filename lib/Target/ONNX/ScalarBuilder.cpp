//===- ScalarBuilder.cpp - Arithmetic on ONNX elements --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ScalarBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

bool asp::isNarrowCode(Type elementType) {
  return elementType.isInteger(2) || elementType.isInteger(4) ||
         (elementType.isFloat() &&
          elementType.getIntOrFloatBitWidth() <= CHAR_BIT);
}

Type asp::getSignless(Type elementType) {
  if (isNarrowCode(elementType) && !isa<Float8E4M3FNType>(elementType))
    return IntegerType::get(elementType.getContext(), CHAR_BIT);
  if (auto integer = dyn_cast<IntegerType>(elementType))
    return IntegerType::get(integer.getContext(), integer.getWidth());
  return elementType;
}

bool asp::isUnsigned(Type elementType) {
  return elementType.isUnsignedInteger() || elementType.isInteger(1);
}

Type asp::getAccumulatorType(Type elementType) {
  if (elementType.isFloat() && elementType.getIntOrFloatBitWidth() < 32)
    return Float32Type::get(elementType.getContext());
  return elementType;
}

Value ScalarBuilder::constant(TypedAttr value) {
  return arith::ConstantOp::create(*this, value);
}

Value ScalarBuilder::constant(Value like, double value) {
  Type type = like.getType();
  if (type.isFloat())
    return constant(getFloatAttr(type, value));
  return constant(getIntegerAttr(type, static_cast<int64_t>(value)));
}

template <typename FloatOp, typename IntegerOp>
static Value createBinary(ScalarBuilder &builder, Value lhs, Value rhs) {
  if (lhs.getType().isFloat())
    return builder.createOrFold<FloatOp>(lhs, rhs);
  return builder.createOrFold<IntegerOp>(lhs, rhs);
}

Value ScalarBuilder::add(Value lhs, Value rhs) {
  return createBinary<arith::AddFOp, arith::AddIOp>(*this, lhs, rhs);
}

Value ScalarBuilder::sub(Value lhs, Value rhs) {
  return createBinary<arith::SubFOp, arith::SubIOp>(*this, lhs, rhs);
}

Value ScalarBuilder::mul(Value lhs, Value rhs) {
  return createBinary<arith::MulFOp, arith::MulIOp>(*this, lhs, rhs);
}

Value ScalarBuilder::div(Value lhs, Value rhs) {
  return createOrFold<arith::DivFOp>(lhs, rhs);
}

Value ScalarBuilder::select(Value condition, Value onTrue, Value onFalse) {
  return createOrFold<arith::SelectOp>(condition, onTrue, onFalse);
}

Value ScalarBuilder::min(Value lhs, Value rhs, Type elementType) {
  if (isUnsigned(elementType))
    return createOrFold<arith::MinUIOp>(lhs, rhs);
  return createBinary<arith::MinimumFOp, arith::MinSIOp>(*this, lhs, rhs);
}

Value ScalarBuilder::max(Value lhs, Value rhs, Type elementType) {
  if (isUnsigned(elementType))
    return createOrFold<arith::MaxUIOp>(lhs, rhs);
  return createBinary<arith::MaximumFOp, arith::MaxSIOp>(*this, lhs, rhs);
}

Value ScalarBuilder::compare(Comparison comparison, Value lhs, Value rhs,
                             Type elementType) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr struct {
    F onFloats;
    I onSigned, onUnsigned;
  } kPredicates[] = {{F::OEQ, I::eq, I::eq},
                     {F::OLT, I::slt, I::ult},
                     {F::OLE, I::sle, I::ule},
                     {F::OGT, I::sgt, I::ugt},
                     {F::OGE, I::sge, I::uge}};
  auto [onFloats, onSigned, onUnsigned] =
      kPredicates[llvm::to_underlying(comparison)];
  if (elementType.isFloat())
    return createOrFold<arith::CmpFOp>(onFloats, lhs, rhs);
  return createOrFold<arith::CmpIOp>(
      isUnsigned(elementType) ? onUnsigned : onSigned, lhs, rhs);
}

/// An `f8E8M0FNU` is the exponent field of an `f32`, but has no subnormals.
constexpr int kMantissaBits = 23, kUnit = 1 << kMantissaBits,
              kNaNExponent = 255;

static Value decodeExponent(ScalarBuilder &b, Value code) {
  Type i32 = b.getI32Type();
  code = b.createOrFold<arith::ExtUIOp>(i32, code);
  Value isSpecial =
      b.compare(Comparison::Equal, code, b.constant(code, kNaNExponent), i32);
  Value half = b.constant(code, kUnit >> 1);
  Value bits = b.mul(code, b.constant(code, kUnit));
  bits = b.select(isSpecial, b.add(bits, half), b.max(bits, half, i32));
  return b.createOrFold<arith::BitcastOp>(b.getF32Type(), bits);
}

static Value encodeExponent(ScalarBuilder &b, Value value,
                            Narrowing narrowing) {
  Type i32 = b.getI32Type();
  Value bits = b.createOrFold<arith::BitcastOp>(i32, value);
  auto number = [&](int constant) { return b.constant(bits, constant); };
  bits = b.createOrFold<arith::AndIOp>(bits, number(INT32_MAX));
  Value isFinite =
      b.compare(Comparison::Less, bits, number(kNaNExponent * kUnit), i32);
  // Gives the largest subnormals the form of normal numbers.
  Value doubled =
      b.max(b.sub(b.add(bits, bits), number(kUnit)), number(0), i32);
  bits = b.select(b.compare(Comparison::Less, bits, number(kUnit), i32),
                  doubled, bits);
  constexpr int kCarries[] = {kUnit - 1, 0, kUnit / 2};
  Value code = b.createOrFold<arith::ShRUIOp>(
      b.add(bits, number(kCarries[narrowing.direction])),
      number(kMantissaBits));
  if (narrowing.saturates)
    code = b.min(code, number(kNaNExponent - 1), i32);
  return b.convert(b.select(isFinite, code, number(kNaNExponent)), i32,
                   b.getI8Type());
}

static Value decodeFloat(ScalarBuilder &b, Value code, FloatType type) {
  if (isa<Float8E8M0FNUType>(type))
    return decodeExponent(b, code);
  if (code.getType() != type)
    code = b.createOrFold<arith::BitcastOp>(
        type, type.getWidth() == CHAR_BIT
                  ? code
                  : b.createOrFold<arith::TruncIOp>(
                        b.getIntegerType(type.getWidth()), code));
  return b.createOrFold<arith::ExtFOp>(b.getF32Type(), code);
}

static Value encodeFloat(ScalarBuilder &b, Value value, FloatType type,
                         Narrowing narrowing) {
  if (isa<Float8E8M0FNUType>(type))
    return encodeExponent(b, value, narrowing);
  bool hasNaN = APFloat::semanticsHasNaN(type.getFloatSemantics());
  if (narrowing.saturates || !hasNaN) {
    double largest =
        APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
    value = b.min(value, b.constant(value, largest), value.getType());
    value = b.max(value, b.constant(value, -largest), value.getType());
  }
  // APFloat cannot fold a NaN into a type that has none.
  if (!hasNaN)
    value =
        b.select(b.compare(Comparison::Equal, value, value, value.getType()),
                 value, b.constant(value, 0));
  value = b.createOrFold<arith::TruncFOp>(type, value);
  if (getSignless(type) == type)
    return value;
  value = b.createOrFold<arith::BitcastOp>(b.getIntegerType(type.getWidth()),
                                           value);
  if (type.getWidth() == CHAR_BIT)
    return value;
  return b.createOrFold<arith::ExtUIOp>(b.getI8Type(), value);
}

/// Keeps the low bits of a byte, as an integer of the narrow `type`.
static Value wrapAround(ScalarBuilder &b, Value byte, Type type) {
  Value spare = b.constant(byte, CHAR_BIT - type.getIntOrFloatBitWidth());
  byte = b.createOrFold<arith::ShLIOp>(byte, spare);
  return isUnsigned(type) ? b.createOrFold<arith::ShRUIOp>(byte, spare)
                          : b.createOrFold<arith::ShRSIOp>(byte, spare);
}

/// ONNX leaves open what becomes of a float that is beyond the narrow integer
/// `type`. Its reference gives zero.
static Value clearOutOfRange(ScalarBuilder &b, Value value, Type type) {
  int count = 1 << type.getIntOrFloatBitWidth();
  int lowest = isUnsigned(type) ? 0 : -count / 2;
  for (auto [comparison, bound] : {std::pair(Comparison::Greater, lowest - 1),
                                   std::pair(Comparison::Less, lowest + count)})
    value = b.select(
        b.compare(comparison, value, b.constant(value, bound), value.getType()),
        value, b.constant(value, 0));
  return value;
}

Value ScalarBuilder::convert(Value value, Type from, Type to,
                             Narrowing narrowing) {
  if (from == to)
    return value;
  Type f32 = getF32Type(), i32 = getI32Type(), i8 = getI8Type();
  if (isNarrowCode(from) && from.isFloat())
    return convert(decodeFloat(*this, value, cast<FloatType>(from)), f32, to,
                   narrowing);
  if (isNarrowCode(from))
    from = i8;
  if (isNarrowCode(to) && to.isFloat())
    return encodeFloat(*this, convert(value, from, f32), cast<FloatType>(to),
                       narrowing);
  if (isNarrowCode(to) && from.isFloat())
    value = clearOutOfRange(*this, value, to);
  if (isNarrowCode(to))
    return wrapAround(*this, convert(convert(value, from, i32), i32, i8), to);

  Type type = getSignless(to);
  if (value.getType() == type)
    return value;

  if (to.isInteger(1)) {
    Value zero = constant(value, 0);
    if (from.isFloat())
      return createOrFold<arith::CmpFOp>(arith::CmpFPredicate::UNE, value,
                                         zero);
    return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ne, value, zero);
  }
  if (from.isIndex() || to.isIndex()) {
    if (!from.isFloat() && !to.isFloat())
      return createOrFold<arith::IndexCastOp>(type, value);
    return convert(convert(value, from, getI64Type()), getI64Type(), to);
  }

  unsigned fromWidth = from.getIntOrFloatBitWidth();
  unsigned toWidth = to.getIntOrFloatBitWidth();
  if (from.isFloat() && to.isFloat()) {
    if (fromWidth == toWidth)
      return convert(convert(value, from, getF32Type()), getF32Type(), to);
    return fromWidth < toWidth ? createOrFold<arith::ExtFOp>(type, value)
                               : createOrFold<arith::TruncFOp>(type, value);
  }
  if (from.isFloat())
    return isUnsigned(to) ? createOrFold<arith::FPToUIOp>(type, value)
                          : createOrFold<arith::FPToSIOp>(type, value);
  if (to.isFloat())
    return isUnsigned(from) ? createOrFold<arith::UIToFPOp>(type, value)
                            : createOrFold<arith::SIToFPOp>(type, value);
  if (fromWidth > toWidth)
    return createOrFold<arith::TruncIOp>(type, value);
  return isUnsigned(from) ? createOrFold<arith::ExtUIOp>(type, value)
                          : createOrFold<arith::ExtSIOp>(type, value);
}

void ScalarBuilder::check(Value condition, const Twine &message) {
  if (!matchPattern(condition, m_One()))
    cf::AssertOp::create(*this, condition, message.str());
}
