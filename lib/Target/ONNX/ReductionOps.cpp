//===- ReductionOps.cpp - Reductions, softmax and norms -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

/// Reduces `input` along `axes`, which the result lacks.
using Reducer = Tensor (*)(GraphBuilder &, const Tensor &input,
                           ArrayRef<int64_t> axes);

/// Sums `term` of each element. Narrow floats give an `f32` result.
static Tensor sumTerms(GraphBuilder &builder, const Tensor &input,
                       ArrayRef<int64_t> axes,
                       function_ref<Value(ScalarBuilder &, Value)> term) {
  Type wide = getAccumulatorType(input.elementType);
  return builder.reduce(
      input, axes, wide, builder.getZeroAttr(getSignless(wide)),
      [&](ScalarBuilder &b, ValueRange x) {
        return b.add(term(b, b.convert(x[0], input.elementType, wide)), x[1]);
      });
}

static Tensor reduceSum(GraphBuilder &builder, const Tensor &input,
                        ArrayRef<int64_t> axes) {
  return sumTerms(builder, input, axes,
                  [](ScalarBuilder &, Value x) { return x; });
}

static Tensor reduceMean(GraphBuilder &builder, const Tensor &input,
                         ArrayRef<int64_t> axes) {
  Size count = 1;
  for (int64_t axis : axes)
    count = count * input.shape[axis];
  // Integers are summed in 64 bits, so that the mean does not overflow.
  bool isFloat = input.elementType.isFloat();
  Type i64 = builder.getI64Type();
  Tensor sum =
      reduceSum(builder, isFloat ? input : builder.convert(input, i64), axes);
  if (!isFloat)
    count = builder.sizes.getMax(count, 1);
  return builder.mapTo(
      sum.shape, sum.elementType, {sum, builder.makeElements({}, i64, {count})},
      [&](ScalarBuilder &b, ValueRange x) {
        if (isFloat)
          return b.div(x[0], b.convert(x[1], i64, sum.elementType));
        return isUnsigned(input.elementType)
                   ? b.createOrFold<arith::DivUIOp>(x[0], x[1])
                   : b.createOrFold<arith::DivSIOp>(x[0], x[1]);
      });
}

static Tensor reduceL2(GraphBuilder &builder, const Tensor &input,
                       ArrayRef<int64_t> axes) {
  Tensor sum = sumTerms(builder, input, axes,
                        [](ScalarBuilder &b, Value x) { return b.mul(x, x); });
  return builder.mapTo(sum.shape, sum.elementType, sum,
                       [](ScalarBuilder &b, ValueRange x) {
                         return b.createOrFold<math::SqrtOp>(x[0]);
                       });
}

template <bool isMax>
static Tensor reduceExtremum(GraphBuilder &builder, const Tensor &input,
                             ArrayRef<int64_t> axes) {
  using enum arith::AtomicRMWKind;
  Type type = input.elementType;
  arith::AtomicRMWKind kind = type.isFloat()     ? (isMax ? maximumf : minimumf)
                              : isUnsigned(type) ? (isMax ? maxu : minu)
                                                 : (isMax ? maxs : mins);
  TypedAttr initial = arith::getIdentityValueAttr(kind, getSignless(type),
                                                  builder, builder.getLoc());
  return builder.reduce(
      input, axes, type, initial, [&](ScalarBuilder &b, ValueRange x) {
        return isMax ? b.max(x[0], x[1], type) : b.min(x[0], x[1], type);
      });
}

/// Gives the result of a reduction its `axes` back, with size one.
static Tensor keepAxes(GraphBuilder &builder, const Tensor &reduced,
                       ArrayRef<int64_t> axes) {
  SmallVector<int64_t> sorted(axes);
  llvm::sort(sorted);
  Shape shape = reduced.shape;
  for (int64_t axis : sorted)
    shape.insert(shape.begin() + axis, 1);
  return builder.reshape(reduced, shape);
}

template <Reducer reducer, int64_t axesInputSince = 18>
static LogicalResult importReduction(Node &node, GraphBuilder &builder) {
  FailureOr<Shape> list = node.getMovedList("axes", axesInputSince);
  if (failed(list))
    return failure();
  auto axes = node.normalizeAxes(*list, node[0].getRank());
  if (failed(axes))
    return failure();
  if (!node.getInt("noop_with_empty_axes").value_or(0) && axes->empty())
    llvm::append_range(*axes, llvm::seq(node[0].getRank()));

  Tensor result =
      builder.convert(reducer(builder, node[0], *axes), node[0].elementType);
  if (node.getInt("keepdims").value_or(1))
    result = keepAxes(builder, result, *axes);
  return node.setOutput(result);
}

template <Reducer reducer>
static LogicalResult importGlobalPool(Node &node, GraphBuilder &builder) {
  if (node[0].getRank() < 2)
    return builder.emitError() << "needs a batch and a channel dimension";
  auto axes = llvm::to_vector(llvm::seq<int64_t>(2, node[0].getRank()));
  Tensor result =
      builder.convert(reducer(builder, node[0], axes), node[0].elementType);
  return node.setOutput(keepAxes(builder, result, axes));
}

/// Each result is a masked sum along the whole axis. That is quadratic, but
/// parallel, and encoders use it only to number their tokens.
static LogicalResult importCumSum(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  FailureOr<SmallVector<int64_t>> list = node.getConstants(1, "axis");
  if (failed(list))
    return failure();
  if (list->size() != 1)
    return builder.emitError() << "'axis' must be a scalar";
  FailureOr<int64_t> axis = node.normalizeAxis(list->front(), input.getRank());
  if (failed(axis))
    return failure();
  using enum Comparison;
  bool isExclusive = node.getInt("exclusive").value_or(0);
  Comparison isSummed = node.getInt("reverse").value_or(0)
                            ? (isExclusive ? Greater : GreaterOrEqual)
                            : (isExclusive ? Less : LessOrEqual);
  if (llvm::is_contained(input.shape, 0))
    return node.setOutput(input);

  int64_t rank = input.getRank();
  AffineMap resultMap =
      builder.getMultiDimIdentityMap(rank + 1).dropResult(rank);
  AffineMap inputMap = resultMap.dropResult(*axis).insertResult(
      builder.getAffineDimExpr(rank), *axis);
  SmallVector<utils::IteratorType> iterators(rank,
                                             utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);

  Type type = input.elementType, wide = getAccumulatorType(type);
  Value operand = builder.getValue(input);
  Value init =
      builder.createFilled(input.shape, builder.getZeroAttr(getSignless(wide)));
  auto sum = linalg::GenericOp::create(
      builder, init.getType(), operand, init, ArrayRef{inputMap, resultMap},
      iterators, [&](OpBuilder &nested, Location loc, ValueRange x) {
        ScalarBuilder b(loc, nested);
        Value from = linalg::IndexOp::create(b, rank);
        Value to = linalg::IndexOp::create(b, *axis);
        Value counts = b.compare(isSummed, from, to, b.getIndexType());
        Value term = b.convert(x[0], type, wide);
        linalg::YieldOp::create(
            b, b.add(b.select(counts, term, b.constant(term, 0)), x[1]));
      });
  return node.setOutput(
      builder.convert({wide, input.shape, sum.getResult(0)}, type));
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

static Tensor subtract(GraphBuilder &builder, const Tensor &lhs,
                       const Tensor &rhs) {
  return builder.mapTo(
      lhs.shape, lhs.elementType, {lhs, rhs},
      [](ScalarBuilder &b, ValueRange x) { return b.sub(x[0], x[1]); });
}

static Tensor softmax(GraphBuilder &builder, const Tensor &input,
                      int64_t axis) {
  Value operand = builder.getValue(input);
  Value init = builder.createEmpty(input.shape, input.elementType);
  return {
      input.elementType, input.shape,
      linalg::SoftmaxOp::create(builder, init.getType(), operand, init, axis)
          ->getResult(0)};
}

static Tensor logSoftmax(GraphBuilder &builder, const Tensor &input,
                         int64_t axis) {
  Type wide = getAccumulatorType(input.elementType);
  Tensor widened = builder.convert(input, wide);
  Tensor max = reduceExtremum</*isMax=*/true>(builder, widened, axis);
  Tensor shifted = subtract(builder, widened, keepAxes(builder, max, axis));
  Tensor sum = sumTerms(builder, shifted, axis, [](ScalarBuilder &b, Value x) {
    return b.createOrFold<math::ExpOp>(x);
  });
  Tensor log =
      builder.mapTo(sum.shape, wide, sum, [](ScalarBuilder &b, ValueRange x) {
        return b.createOrFold<math::LogOp>(x[0]);
      });
  return builder.convert(
      subtract(builder, shifted, keepAxes(builder, log, axis)),
      input.elementType);
}

template <Tensor (*normalize)(GraphBuilder &, const Tensor &, int64_t)>
static LogicalResult importSoftmax(Node &node, GraphBuilder &builder) {
  // Before opset 13, the axis took all later ones with it.
  bool flattens = node.getOpset() < 13;
  FailureOr<int64_t> axis = node.normalizeAxis(
      node.getInt("axis").value_or(flattens ? 1 : -1), node[0].getRank());
  if (failed(axis))
    return failure();
  if (llvm::is_contained(node[0].shape, 0))
    return node.setOutput(node[0]);
  Shape shape = node[0].shape;
  if (flattens) {
    shape[*axis] = getProduct(ArrayRef(shape).drop_front(*axis));
    shape.truncate(*axis + 1);
  }
  Tensor result = normalize(builder, builder.reshape(node[0], shape), *axis);
  return node.setOutput(builder.reshape(result, node[0].shape));
}

//===----------------------------------------------------------------------===//
// LayerNormalization
//===----------------------------------------------------------------------===//

/// Spells out the forms that `asp.norm` lacks.
static LogicalResult expandLayerNorm(Node &node, GraphBuilder &builder,
                                     int64_t axis, float epsilon, Type stash) {
  Type type = node[0].elementType, wide = getAccumulatorType(type);
  SmallVector<int64_t> axes =
      llvm::to_vector(llvm::seq(axis, node[0].getRank()));
  Tensor input = builder.convert(node[0], wide);
  Tensor mean = keepAxes(builder, reduceMean(builder, input, axes), axes);
  Tensor centred = subtract(builder, input, mean);
  Tensor squares = builder.mapTo(
      input.shape, wide, centred,
      [](ScalarBuilder &b, ValueRange x) { return b.mul(x[0], x[0]); });
  Tensor variance = keepAxes(builder, reduceMean(builder, squares, axes), axes);
  Tensor inverse = builder.mapTo(
      variance.shape, wide, variance, [&](ScalarBuilder &b, ValueRange x) {
        Value deviation = b.createOrFold<math::SqrtOp>(
            b.add(x[0], b.constant(x[0], epsilon)));
        return b.div(b.constant(x[0], 1), deviation);
      });

  SmallVector<Tensor, 4> operands = {centred, inverse, node[1]};
  if (node.hasInput(2))
    operands.push_back(node[2]);
  Tensor result = builder.mapTo(input.shape, type, operands,
                                [&](ScalarBuilder &b, ValueRange x) {
                                  Value y = b.mul(x[0], x[1]);
                                  y = b.mul(y, b.convert(x[2], type, wide));
                                  if (node.hasInput(2))
                                    y = b.add(y, b.convert(x[3], type, wide));
                                  return b.convert(y, wide, type);
                                });
  return success(succeeded(node.setOutput(result)) &&
                 succeeded(node.setOutput(builder.convert(mean, stash), 1)) &&
                 succeeded(node.setOutput(builder.convert(inverse, stash), 2)));
}

static LogicalResult importLayerNorm(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  FailureOr<int64_t> axis =
      node.normalizeAxis(node.getInt("axis").value_or(-1), input.getRank());
  if (failed(axis))
    return failure();
  FailureOr<Type> stash =
      node.getElementType(node.getInt("stash_type").value_or(1));
  if (failed(stash))
    return failure();
  if (!stash->isF32() && !stash->isBF16() && *stash != input.elementType)
    return builder.emitError() << "unsupported 'stash_type' " << *stash;
  float epsilon = node.getFloat("epsilon").value_or(1e-5f);

  bool isNormOp = *axis == input.getRank() - 1 && !node.hasOutput(1) &&
                  !node.hasOutput(2) && std::isfinite(epsilon) &&
                  !std::signbit(epsilon) && !llvm::is_contained(input.shape, 0);
  for (size_t index : {1, 2}) {
    if (!node.hasInput(index))
      continue;
    if (failed(builder.requireBroadcastsTo(node[index].shape, input.shape)))
      return failure();
    isNormOp &= node[index].shape == Shape{input.shape.back()};
  }
  if (!isNormOp)
    return expandLayerNorm(node, builder, *axis, epsilon, *stash);

  Value operand = builder.getValue(input);
  Value scale = builder.getValue(node[1]);
  Value bias = node.hasInput(2) ? builder.getValue(node[2]) : Value();
  Value init = builder.createEmpty(input.shape, input.elementType);
  Value result = NormOp::create(builder, init.getType(), operand, scale, bias,
                                init, APFloat(epsilon));
  return node.setOutput(Tensor{input.elementType, input.shape, result});
}

void asp::addReductionOps(OpTable &table) {
  using enum TypeClass;
  table["CumSum"] = {importCumSum, 2, 2, Number};
  table["GlobalAveragePool"] = {importGlobalPool<reduceMean>, 1, 1, Float};
  table["GlobalMaxPool"] = {importGlobalPool<reduceExtremum<true>>, 1, 1,
                            Float};
  table["LayerNormalization"] = {importLayerNorm,        2, 3, Float,
                                 /*isHomogeneous=*/true,
                                 /*maxOutputs=*/3};
  table["LogSoftmax"] = {importSoftmax<logSoftmax>, 1, 1, Float};
  table["ReduceL2"] = {importReduction<reduceL2>, 1, 2, Float};
  table["ReduceMax"] = {importReduction<reduceExtremum<true>>, 1, 2};
  table["ReduceMean"] = {importReduction<reduceMean>, 1, 2, Number};
  table["ReduceMin"] = {importReduction<reduceExtremum<false>>, 1, 2};
  table["ReduceSum"] = {importReduction<reduceSum, 13>, 1, 2, Number};
  table["Softmax"] = {importSoftmax<softmax>, 1, 1, Float};
}
