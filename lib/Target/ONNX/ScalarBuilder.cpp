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
  return elementType.isInteger(4) || isa<Float8E4M3FNType>(elementType);
}

Type asp::getSignless(Type elementType) {
  if (auto integer = dyn_cast<IntegerType>(elementType))
    return IntegerType::get(integer.getContext(), isNarrowCode(integer)
                                                      ? CHAR_BIT
                                                      : integer.getWidth());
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

Value ScalarBuilder::convert(Value value, Type from, Type to) {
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
