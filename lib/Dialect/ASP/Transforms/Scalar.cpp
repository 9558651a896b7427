//===- Scalar.cpp - Formulas in payloads ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <limits>

using namespace mlir;
using namespace mlir::asp;

Scalar Scalar::constant(double number) const {
  return {*builder, arith::ConstantOp::create(
                        *builder, builder->getFloatAttr(getType(), number))};
}

Scalar Scalar::to(Type type) const {
  return {*builder, convertFloat(*builder, value, type)};
}

Scalar Scalar::where(Value condition) const {
  return {*builder,
          arith::SelectOp::create(*builder, condition, value, constant(0))};
}

Scalar Scalar::whereNot(Value condition) const {
  return {*builder,
          arith::SelectOp::create(*builder, condition, constant(0), value)};
}

Scalar Scalar::min(double bound) const {
  return apply<arith::MinimumFOp>(constant(bound));
}

Scalar Scalar::max(double bound) const {
  return apply<arith::MaximumFOp>(constant(bound));
}

Scalar Scalar::operator-() const { return apply<arith::NegFOp>(); }

Scalar Scalar::operator+(Scalar other) const {
  return apply<arith::AddFOp>(other);
}

Scalar Scalar::operator-(Scalar other) const {
  return apply<arith::SubFOp>(other);
}

Scalar Scalar::operator*(Scalar other) const {
  return apply<arith::MulFOp>(other);
}

Scalar Scalar::operator/(Scalar other) const {
  return apply<arith::DivFOp>(other);
}

Value Scalar::operator>(Scalar other) const {
  return arith::CmpFOp::create(*builder, arith::CmpFPredicate::OGT, value,
                               other);
}

Value Scalar::operator>=(Scalar other) const {
  return arith::CmpFOp::create(*builder, arith::CmpFPredicate::OGE, value,
                               other);
}

Value Scalar::equals(Scalar other) const {
  return arith::CmpFOp::create(*builder, arith::CmpFPredicate::OEQ, value,
                               other);
}

Type asp::getWideType(Type type) {
  return type.getIntOrFloatBitWidth() < 32 ? Float32Type::get(type.getContext())
                                           : type;
}

/// Evaluates `formula` on a payload's arguments, the last being the output's.
static Scalar evaluate(ImplicitLocOpBuilder &builder, ValueRange elements,
                       Formula formula) {
  Type type = builder.getF32Type();
  for (Type element : elements.getTypes())
    if (element.getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
      type = element;
  return formula(llvm::map_to_vector(elements.drop_back(),
                                     [&](Value element) {
                                       return Scalar(builder, element).to(type);
                                     }))
      .to(elements.back().getType());
}

Access asp::createMap(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                      AffineMap map, Type type, Formula formula) {
  return createGeneric(builder, inputs, createEmpty(builder, inputs, map, type),
                       [&](ValueRange elements) {
                         return evaluate(builder, elements, formula);
                       });
}

Access asp::createSum(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                      AffineMap map, Type type, Formula formula) {
  Access empty = createEmpty(builder, inputs, map, getWideType(type));
  Access sum = createGeneric(builder, inputs, createFilled(builder, empty, 0),
                             [&](ValueRange elements) {
                               return Scalar(builder, elements.back()) +
                                      evaluate(builder, elements, formula);
                             });
  return convertElements(builder, sum, type);
}

Access asp::createMax(ImplicitLocOpBuilder &builder, Access input,
                      AffineMap map) {
  Access empty =
      createEmpty(builder, input, map, input.getType().getElementType());
  return createGeneric(
      builder, input,
      createFilled(builder, empty, -std::numeric_limits<double>::infinity()),
      [&](ValueRange elements) {
        return arith::MaximumFOp::create(builder, elements[1], elements[0]);
      });
}

Scalar asp::countElements(ImplicitLocOpBuilder &builder, Value tensor,
                          ArrayRef<int64_t> dimensions, Type type) {
  Value count = arith::ConstantIndexOp::create(builder, 1);
  for (int64_t dimension : dimensions)
    count = builder.createOrFold<arith::MulIOp>(
        builder.createOrFold<tensor::DimOp>(tensor, dimension), count);
  count = builder.createOrFold<arith::IndexCastOp>(builder.getI64Type(), count);
  return {builder, builder.createOrFold<arith::SIToFPOp>(type, count)};
}
