//===- ConstantOps.cpp - Ops that make or forward tensors -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

static LogicalResult importConstant(Node &node, GraphBuilder &builder) {
  return node.setOutput(node.getConstantValue());
}

static LogicalResult importConstantOfShape(Node &node, GraphBuilder &builder) {
  FailureOr<Shape> shape = node.getSizes(0, "input");
  if (failed(shape))
    return failure();
  for (const Size &size : *shape)
    if (failed(builder.requireAtMost(0, size, "to be a size")))
      return failure();
  FailureOr<Tensor> value = node.getValueAttribute(
      builder.makeSplat({}, builder.getF32Type(), builder.getF32FloatAttr(0)));
  if (failed(value))
    return failure();
  if (getProduct(value->shape) != 1 || !value->splat)
    return builder.emitError() << "'value' must have one element";
  return node.setOutput(
      builder.makeSplat(*shape, value->elementType, value->splat));
}

static LogicalResult importIdentity(Node &node, GraphBuilder &builder) {
  return node.setOutput(node[0]);
}

static LogicalResult importDropout(Node &node, GraphBuilder &builder) {
  // Neither matters outside training.
  node.getFloat("ratio");
  node.getInt("seed");
  if (node.hasInput(2) && node[2].splat != builder.getBoolAttr(false))
    return builder.emitError() << "'training_mode' must be the constant false";
  Tensor mask =
      builder.makeSplat(node[0].shape, builder.getI1Type(),
                        builder.getIntegerAttr(builder.getI1Type(), 1));
  return success(succeeded(node.setOutput(node[0])) &&
                 succeeded(node.setOutput(mask, 1)));
}

/// The number of elements of a Range.
static FailureOr<Size> getRangeLength(Node &node, GraphBuilder &builder) {
  if (node[0].elementType.isFloat()) {
    SmallVector<double> bounds;
    for (const Tensor &input : node.getInputs()) {
      if (!input.splat)
        return builder.emitError() << "a range of floats must be constant";
      bounds.push_back(cast<FloatAttr>(input.splat).getValueAsDouble());
    }
    // The difference is rounded as the model's own arithmetic would.
    double distance = bounds[1] - bounds[0];
    if (!node[0].elementType.isF64())
      distance = static_cast<float>(distance);
    double length = std::ceil(distance / bounds[2]);
    if (!(std::abs(length) < 0x1p62))
      return builder.emitError() << "the range has no end";
    return Size(std::max(length, 0.0));
  }

  FailureOr<Shape> start = node.getBounds(0, "start");
  if (failed(start))
    return failure();
  FailureOr<Shape> limit = node.getBounds(1, "limit");
  if (failed(limit))
    return failure();
  FailureOr<SmallVector<int64_t>> delta = node.getConstants(2, "delta");
  if (failed(delta))
    return failure();
  if (delta->front() == 0)
    return builder.emitError() << "'delta' must not be zero";
  return builder.sizes.countSteps(start->front(), limit->front(),
                                  delta->front());
}

static LogicalResult importRange(Node &node, GraphBuilder &builder) {
  SmallVector<Tensor, 3> scalars;
  for (const Tensor &input : node.getInputs()) {
    if (getProduct(input.shape) != 1)
      return builder.emitError()
             << "needs scalars, but got " << input.getType();
    scalars.push_back(builder.reshape(input, {}));
  }
  // Narrow floats are always computed in f32.
  node.getInt("stash_type");
  FailureOr<Size> length = getRangeLength(node, builder);
  if (failed(length))
    return failure();

  Type type = node[0].elementType;
  if (canTrackElements(*length, type))
    return node.setOutput(
        builder.tabulate(*length, type, [&](ArrayRef<int64_t> position) {
          return node[0].elements->front() +
                 node[2].elements->front() * position[0];
        }));

  Type wide = getAccumulatorType(type);
  AffineMap scalarMap = AffineMap::get(1, 0, builder.getContext());
  return node.setOutput(builder.generate(
      *length, type, {{scalars[0], scalarMap}, {scalars[2], scalarMap}},
      [&](ScalarBuilder &b, ValueRange x) {
        Value index =
            b.convert(linalg::IndexOp::create(b, 0), b.getIndexType(), wide);
        Value offset = b.mul(index, b.convert(x[1], type, wide));
        return b.convert(b.add(offset, b.convert(x[0], type, wide)), wide,
                         type);
      }));
}

void asp::addConstantOps(OpTable &table) {
  table["Constant"] = {importConstant, 0, 0};
  table["ConstantOfShape"] = {importConstantOfShape, 1, 1};
  table["Dropout"] = {.import = importDropout,
                      .minInputs = 1,
                      .maxInputs = 3,
                      .types = TypeClass::Float,
                      .maxOutputs = 2};
  table["Identity"] = {importIdentity, 1, 1};
  table["Identity"].takesNarrowCodes = true;
  table["Range"] = {importRange, 3, 3, TypeClass::Number,
                    /*isHomogeneous=*/true};
}
