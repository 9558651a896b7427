//===- NormalizationOps.cpp - Imports batch and RMS normalisation ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::asp;

static LogicalResult importBatchNorm(Node &node, GraphBuilder &builder) {
  if (node.getInt("training_mode").value_or(0) || node.getNumOutputs() > 1)
    return builder.emitError() << "training mode is not supported; export the "
                                  "model in evaluation mode";
  const Tensor &input = node[0];
  if (input.getRank() < 2)
    return builder.emitError() << "needs a batch and a channel dimension";
  node.getFloat("momentum");
  float epsilon = node.getFloat("epsilon").value_or(1e-5f);

  AffineMap identity = builder.getMultiDimIdentityMap(input.getRank());
  SmallVector<MappedTensor, 5> operands = {{input, identity}};
  for (const Tensor &vector : node.getInputs().drop_front()) {
    if (vector.getRank() != 1 || !vector.elementType.isFloat())
      return builder.emitError()
             << "needs a float for each channel, but got " << vector.getType();
    if (failed(builder.requireEqual(vector.shape[0], input.shape[1],
                                    "to have an element for each channel")))
      return failure();
    operands.push_back({vector, identity.getSubMap(1)});
  }

  for (const Tensor &statistic : node.getInputs().take_back(2))
    if (ParamOp param = statistic.param)
      param->setAttr(kStatisticAttr, builder.getUnitAttr());

  Type type = input.elementType, wide = getAccumulatorType(type);
  return node.setOutput(builder.generate(
      input.shape, type, operands, [&](ScalarBuilder &b, ValueRange elements) {
        enum { Input, Scale, Bias, Mean, Variance };
        SmallVector<Value> x;
        for (Value element : elements)
          x.push_back(b.convert(element, element.getType(), wide));
        Value deviation = b.createOrFold<math::SqrtOp>(
            b.add(x[Variance], b.constant(x[Variance], epsilon)));
        Value scaled =
            b.mul(b.sub(x[Input], x[Mean]), b.div(x[Scale], deviation));
        return b.convert(b.add(scaled, x[Bias]), wide, type);
      }));
}

/// Raising recovers `asp.norm` from this, as from an exporter's own spelling.
static LogicalResult importRMSNorm(Node &node, GraphBuilder &builder) {
  int64_t rank = node[0].getRank();
  FailureOr<int64_t> axis =
      node.normalizeAxis(node.getInt("axis").value_or(-1), rank);
  if (failed(axis) ||
      failed(builder.requireBroadcastsTo(node[1].shape, node[0].shape)))
    return failure();
  // The statistic is never less precise than f32.
  node.getInt("stash_type");
  Type wide = getAccumulatorType(node[0].elementType);
  Tensor input = builder.convert(node[0], wide);
  Tensor axes = builder.tabulate(
      Size(rank - *axis), builder.getI64Type(),
      [&](ArrayRef<int64_t> position) { return *axis + position[0]; });
  Tensor epsilon = builder.makeSplat(
      {}, wide,
      builder.getFloatAttr(wide, node.getFloat("epsilon").value_or(1e-5f)));

  FailureOr<Tensor> mean =
      node.apply("ReduceMean", {node.apply("Mul", {input, input}), axes});
  FailureOr<Tensor> normalized = node.apply(
      "Div", {input, node.apply("Sqrt", node.apply("Add", {mean, epsilon}))});
  return node.setOutput(node.apply(
      "Mul", {node.apply("CastLike", {normalized, node[1]}), node[1]}));
}

void asp::addNormalizationOps(OpTable &table) {
  table["RMSNormalization"] = {importRMSNorm, 2, 2, TypeClass::Float};
  table["BatchNormalization"] = {importBatchNorm,         5, 5,
                                 TypeClass::Float,
                                 /*isHomogeneous=*/false,
                                 /*maxOutputs=*/5};
}
