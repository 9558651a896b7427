//===- LowerToLinalg.cpp - Reference lowering of computations -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

#include <limits>

using namespace mlir;
using namespace mlir::asp;

static Value createFloat(ImplicitLocOpBuilder &builder, Type type,
                         double value) {
  return arith::ConstantOp::create(builder, builder.getFloatAttr(type, value));
}

/// A tensor with an element for each row of `rows`, all set to `value`.
static Access createPerRow(ImplicitLocOpBuilder &builder, Access rows,
                           double value) {
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, builder.getLoc(), rows.tensor);
  sizes.pop_back();
  Value empty =
      tensor::EmptyOp::create(builder, sizes, rows.getType().getElementType());
  return createFilled(builder, {empty, rows.map.dropResult(sizes.size())},
                      value);
}

static Access sumRows(ImplicitLocOpBuilder &builder, Access rows) {
  return createGeneric(
      builder, rows, createPerRow(builder, rows, 0), [&](ValueRange args) {
        return arith::AddFOp::create(builder, args[1], args[0]);
      });
}

/// Sums the products of `lhs` and `rhs` in the type of `output`.
static Access contract(ImplicitLocOpBuilder &builder, Access lhs, Access rhs,
                       Access output) {
  return createGeneric(
      builder, {lhs, rhs}, createFilled(builder, output, 0),
      [&](ValueRange args) -> Value {
        Value left = convertFloat(builder, args[0], args[2].getType());
        Value right = convertFloat(builder, args[1], args[2].getType());
        if (args[2].getType().isInteger())
          return arith::AddIOp::create(
              builder, args[2], arith::MulIOp::create(builder, left, right));
        return arith::AddFOp::create(
            builder, args[2], arith::MulFOp::create(builder, left, right));
      });
}

/// Gives `input` with the element type of `init`.
static Access convertInto(ImplicitLocOpBuilder &builder, Access input,
                          Value init) {
  if (input.getType() == init.getType())
    return input;
  return createGeneric(builder, input, {init, input.map}, [&](ValueRange args) {
    return convertFloat(builder, args[0], args[1].getType());
  });
}

/// The widest of `f32` and the element types of the operands of `op`.
static Type getComputeType(Operation *op) {
  Type widest = Float32Type::get(op->getContext());
  for (Value operand : op->getOperands()) {
    Type type = getElementTypeOrSelf(operand);
    if (type.getIntOrFloatBitWidth() > widest.getIntOrFloatBitWidth())
      widest = type;
  }
  return widest;
}

static Value applyMask(ImplicitLocOpBuilder &builder, Value input, Value mask) {
  Type type = getElementTypeOrSelf(input);
  return createGeneric(
             builder, {Access::getIdentity(input), Access::getIdentity(mask)},
             Access::getIdentity(createEmptyLike(builder, input, type)),
             [&](ValueRange args) {
               return arith::SelectOp::create(builder, args[1], args[0],
                                              createFloat(builder, type, 0));
             })
      .tensor;
}

static Value lower(ImplicitLocOpBuilder &builder, ElementwiseMulOp op) {
  return applyMask(builder, op.getInput(), op.getMask());
}

static Value lower(ImplicitLocOpBuilder &builder, MaskedMatmulOp op) {
  Value weight = op.getWeight();
  if (op.getMask())
    weight = applyMask(builder, weight, op.getMask());
  Access sum = contract(
      builder, {op.getInput(), op.getInputMap()}, {weight, op.getWeightMap()},
      {createEmptyLike(builder, op.getInit(), op.getAccumulatorType()),
       op.getResultMap()});
  if (op.getEpilogue().empty())
    return convertInto(builder, sum, op.getInit()).tensor;

  SmallVector<Access> inputs = {sum};
  for (OpOperand &extra : op.getExtrasMutable())
    inputs.push_back({extra.get(), op.getMatchingIndexingMap(&extra)});
  auto cloneEpilogue = [&](ValueRange args) {
    Block &epilogue = op.getEpilogue().front();
    IRMapping mapping;
    mapping.map(epilogue.getArguments(), args.drop_back());
    for (Operation &step : epilogue.without_terminator())
      builder.clone(step, mapping);
    return mapping.lookupOrDefault(epilogue.getTerminator()->getOperand(0));
  };
  return createGeneric(builder, inputs, {op.getInit(), sum.map}, cloneEpilogue)
      .tensor;
}

static Value lower(ImplicitLocOpBuilder &builder, NormOp op) {
  Type type = getComputeType(op);
  Access scratch =
      Access::getIdentity(createEmptyLike(builder, op.getInput(), type));
  Access centred =
      convertInto(builder, Access::getIdentity(op.getInput()), scratch.tensor);

  Value length = builder.createOrFold<tensor::DimOp>(
      op.getInput(), centred.getType().getRank() - 1);
  length = builder.createOrFold<arith::SIToFPOp>(
      type,
      builder.createOrFold<arith::IndexCastOp>(builder.getI64Type(), length));

  if (!op.getRms())
    centred =
        createGeneric(builder, {centred, sumRows(builder, centred)}, scratch,
                      [&](ValueRange args) {
                        Value mean =
                            arith::DivFOp::create(builder, args[1], length);
                        return arith::SubFOp::create(builder, args[0], mean);
                      });
  Access squares =
      createGeneric(builder, centred, createPerRow(builder, centred, 0),
                    [&](ValueRange args) {
                      Value square =
                          arith::MulFOp::create(builder, args[0], args[0]);
                      return arith::AddFOp::create(builder, args[1], square);
                    });

  SmallVector<Access> inputs = {centred, squares};
  for (Value vector : {op.getScale(), op.getBias()})
    if (vector)
      inputs.push_back({vector, centred.map.getMinorSubMap(1)});
  auto normalise = [&](ValueRange args) {
    Value variance = arith::DivFOp::create(builder, args[1], length);
    Value epsilon =
        createFloat(builder, type, op.getEpsilon().convertToFloat());
    Value deviation = math::SqrtOp::create(
        builder, arith::AddFOp::create(builder, variance, epsilon));
    Value result = arith::DivFOp::create(builder, args[0], deviation);
    if (op.getScale())
      result = arith::MulFOp::create(builder, result,
                                     convertFloat(builder, args[2], type));
    if (op.getBias())
      result = arith::AddFOp::create(
          builder, result,
          convertFloat(builder, args[inputs.size() - 1], type));
    return convertFloat(builder, result, args.back().getType());
  };
  return createGeneric(builder, inputs, {op.getInit(), centred.map}, normalise)
      .tensor;
}

/// The softmax of each row of `scores`, written to `scratch`.
static Access createSoftmax(ImplicitLocOpBuilder &builder, Access scores,
                            Access scratch) {
  Access maxima = createGeneric(
      builder, scores,
      createPerRow(builder, scratch, -std::numeric_limits<double>::infinity()),
      [&](ValueRange args) {
        return arith::MaximumFOp::create(builder, args[1], args[0]);
      });
  Access powers =
      createGeneric(builder, {scores, maxima}, scratch, [&](ValueRange args) {
        return math::ExpOp::create(
            builder, arith::SubFOp::create(builder, args[0], args[1]));
      });
  return createGeneric(builder, {powers, sumRows(builder, powers)}, scratch,
                       [&](ValueRange args) {
                         return arith::DivFOp::create(builder, args[0],
                                                      args[1]);
                       });
}

static Value lower(ImplicitLocOpBuilder &builder, AttentionOp op) {
  auto getAccess = [&](OpOperand &operand) {
    return Access{operand.get(), op.getMatchingIndexingMap(&operand)};
  };
  Access key = getAccess(op.getKeyMutable());
  Access result = getAccess(op.getInitMutable());
  Type type = getComputeType(op);

  // The scores have the batch loops, q and k.
  SmallVector<OpFoldResult> sizes;
  for (unsigned loop = 0; loop <= op.getKeyLoop(); ++loop)
    sizes.push_back(
        getLoopSize(builder, {result, key}, builder.getAffineDimExpr(loop)));
  Access scratch = {tensor::EmptyOp::create(builder, sizes, type),
                    builder.getMultiDimIdentityMap(key.map.getNumDims())
                        .getMajorSubMap(sizes.size())};

  SmallVector<Access> terms = {
      contract(builder, getAccess(op.getQueryMutable()), key, scratch)};
  if (op.getBias())
    terms.push_back(getAccess(op.getBiasMutable()[0]));
  Access scores = createGeneric(builder, terms, scratch, [&](ValueRange args) {
    Value score = arith::MulFOp::create(
        builder, args[0],
        createFloat(builder, type, op.getScale().convertToFloat()));
    if (op.getBias())
      score = arith::AddFOp::create(builder, score,
                                    convertFloat(builder, args[1], type));
    return score;
  });

  Access weights = createSoftmax(builder, scores, scratch);
  Access sum =
      contract(builder, weights, getAccess(op.getValueMutable()),
               {createEmptyLike(builder, op.getInit(), type), result.map});
  return convertInto(builder, sum, op.getInit()).tensor;
}

static SmallVector<Value> lower(ImplicitLocOpBuilder &builder,
                                NormAndRoundOp op) {
  OpBuilder detached(op.getContext());
  auto norm = NormOp::create(detached, op.getLoc(), op.getResult().getType(),
                             op.getInput(), op.getScale(), op.getBias(),
                             op.getInit(), op.getEpsilon(), op.getRms());
  Value result = lower(builder, norm);
  norm.erase();
  auto round = [&](ValueRange args) {
    return convertFloat(builder, args[0], args[1].getType());
  };
  return {result, createGeneric(builder, Access::getIdentity(result),
                                Access::getIdentity(op.getRoundedInit()), round)
                      .tensor};
}

LogicalResult asp::lowerToLinalg(RewriterBase &rewriter, Operation *op) {
  auto product = dyn_cast<MaskedMatmulOp>(op);
  if (product &&
      isa_and_present<PackedAttr>(product.getWeight().getType().getEncoding()))
    return rewriter.notifyMatchFailure(op, "the weight is packed");

  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  builder.setInsertionPoint(op);
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<AttentionOp, ElementwiseMulOp, MaskedMatmulOp, NormAndRoundOp,
            NormOp>([&](auto computation) {
        rewriter.replaceOp(op, lower(builder, computation));
        return success();
      })
      .Default([&](Operation *) {
        return success(succeeded(lowerQuantizationOp(rewriter, op)) ||
                       succeeded(lowerTrainingOp(rewriter, op)));
      });
}
