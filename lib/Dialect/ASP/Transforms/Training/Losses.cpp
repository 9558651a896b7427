//===- Losses.cpp - Loss functions ----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Losses.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

using Terms = ArrayRef<Scalar>;

/// The map that drops the last dimension of `access`, if it has one.
static AffineMap getRows(Access access) {
  return access.map.getSliceMap(0,
                                std::max(access.map.getNumResults(), 1u) - 1);
}

/// Builds the loss that is the sum of `term` over all elements, divided by the
/// size of the first `numAveraged` dimensions. The output is the first input,
/// and `slope` is the derivative of `term` for it.
static Loss buildMean(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                      int64_t numAveraged, Formula term, Formula slope) {
  Access output = inputs.front();
  Type type = output.getType().getElementType();
  Scalar share = 1 / countElements(builder, output.tensor,
                                   llvm::to_vector(llvm::seq(numAveraged)),
                                   getWideType(type));
  // Summing each row first is parallel, and rounds less.
  Access rows =
      createSum(builder, inputs, getRows(output), getWideType(type), term);
  AffineMap scalar = output.map.getSliceMap(0, 0);
  Access total = createSum(builder, rows, scalar, builder.getF64Type(),
                           [](Terms x) { return x[0]; });
  auto average = [&](Scalar sum) { return sum * share.to(sum.getType()); };
  return {createMap(builder, total, scalar, builder.getF32Type(),
                    [&](Terms x) { return average(x[0]); })
              .tensor,
          createMap(builder, inputs, output.map, type, [&](Terms x) {
            return average(slope(x));
          }).tensor};
}

static Access buildLogSoftmax(ImplicitLocOpBuilder &builder, Value tensor,
                              double temperature) {
  Access logits = Access::getIdentity(tensor);
  Type type = getWideType(logits.getType().getElementType());
  Access maxima = createMax(builder, logits, getRows(logits));
  auto shift = [&](Terms x) { return (x[0] - x[1]) * (1 / temperature); };
  Access totals =
      createSum(builder, {logits, maxima}, maxima.map, type,
                [&](Terms x) { return shift(x).apply<math::ExpOp>(); });
  return createMap(builder, {logits, maxima, totals}, logits.map, type,
                   [&](Terms x) {
                     Scalar shifted = shift(x);
                     return shifted - x[2].apply<math::LogOp>();
                   });
}

/// Builds the distributions that are certain of `labels`.
static Access buildOneHot(ImplicitLocOpBuilder &builder, Access logits,
                          Value labels) {
  int64_t last = logits.getType().getRank() - 1;
  Type type = builder.getF32Type(), labelType = builder.getI64Type();
  Value numClasses = builder.createOrFold<arith::IndexCastOp>(
      labelType, builder.createOrFold<tensor::DimOp>(logits.tensor, last));
  return createGeneric(
      builder, Access{labels, getRows(logits)},
      createEmpty(builder, logits, logits.map, type), [&](ValueRange elements) {
        cf::AssertOp::create(
            builder,
            arith::CmpIOp::create(builder, arith::CmpIPredicate::ult,
                                  elements[0], numClasses),
            "a label is negative, or not below the number of classes");
        Value position = arith::IndexCastOp::create(
            builder, labelType, linalg::IndexOp::create(builder, last));
        return arith::UIToFPOp::create(
            builder, type,
            arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                  elements[0], position));
      });
}

Loss asp::buildCrossEntropy(ImplicitLocOpBuilder &builder, Value logits,
                            Value labels) {
  Access output = Access::getIdentity(logits);
  return buildMean(
      builder,
      {output, buildLogSoftmax(builder, logits, 1),
       buildOneHot(builder, output, labels)},
      output.getType().getRank() - 1,
      [](Terms x) { return (-x[1]).where(x[2] > x[2].constant(0)); },
      [](Terms x) { return x[1].apply<math::ExpOp>() - x[2]; });
}

Loss asp::buildSquaredError(ImplicitLocOpBuilder &builder, Value output,
                            Value target) {
  Access access = Access::getIdentity(output);
  return buildMean(
      builder, {access, {target, access.map}}, access.getType().getRank(),
      [](Terms x) {
        Scalar difference = x[0] - x[1];
        return difference * difference;
      },
      [](Terms x) { return (x[0] - x[1]) * 2; });
}

Loss asp::buildDivergence(ImplicitLocOpBuilder &builder, Value logits,
                          Value teacher, double temperature) {
  Access output = Access::getIdentity(logits);
  return buildMean(
      builder,
      {output, buildLogSoftmax(builder, logits, temperature),
       buildLogSoftmax(builder, teacher, temperature)},
      output.getType().getRank() - 1,
      [&](Terms x) {
        Scalar taught = x[2].apply<math::ExpOp>();
        // A class that the teacher rules out adds nothing.
        return (taught * (x[2] - x[1]) * (temperature * temperature))
            .whereNot(taught.equals(taught.constant(0)));
      },
      [&](Terms x) {
        Scalar learned = x[1].apply<math::ExpOp>();
        return (learned - x[2].apply<math::ExpOp>()) * temperature;
      });
}
