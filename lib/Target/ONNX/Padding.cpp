//===- Padding.cpp - Imports Pad ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Padding.h"

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

Tensor asp::pad(GraphBuilder &builder, const Tensor &input,
                ArrayRef<Size> before, ArrayRef<Size> after, Value filler) {
  Shape low(input.getRank() - before.size(), 0), high = low;
  llvm::append_range(low, before);
  llvm::append_range(high, after);
  Tensor result{input.elementType, input.shape};
  for (auto [size, first, second] : llvm::zip_equal(result.shape, low, high))
    size = size + first + second;
  if (result.shape == input.shape)
    return input;

  if (llvm::is_contained(input.shape, 0))
    return builder.generate(
        result.shape, result.elementType, {},
        [&](ScalarBuilder &, ValueRange) { return filler; });
  // The op infers a dynamic size from dynamic amounts, even if they cancel.
  Value padded = tensor::PadOp::create(
      builder, /*resultType=*/Type(), builder.getValue(input),
      builder.sizes.getFoldResults(low), builder.sizes.getFoldResults(high),
      filler);
  result.value = padded;
  return result;
}

/// The index in `[0, size)` that `index` repeats in the given mode.
static Value foldIndex(ScalarBuilder &b, StringRef mode, Value index,
                       Value size) {
  Type type = b.getIndexType();
  Value zero = b.constant(index, 0), one = b.constant(index, 1);
  Value last = b.sub(size, one);
  if (mode == "edge")
    return b.max(b.min(index, last, type), zero, type);

  Value period = b.max(mode == "wrap" ? size : b.add(last, last), one, type);
  Value rest = b.createOrFold<arith::RemSIOp>(index, period);
  rest = b.select(b.compare(Comparison::Less, rest, zero, type),
                  b.add(rest, period), rest);
  return mode == "wrap" ? rest : b.min(rest, b.sub(period, rest), type);
}

static LogicalResult repeatBorders(Node &node, GraphBuilder &builder,
                                   StringRef mode, const Tensor &input,
                                   ArrayRef<Size> before,
                                   ArrayRef<Size> after) {
  Shape shape = input.shape;
  for (auto [size, low, high] : llvm::zip_equal(shape, before, after)) {
    if (low + high != 0 &&
        failed(builder.requireAtMost(1, size, "to repeat its elements")))
      return failure();
    size = size + low + high;
  }
  Value source = builder.getValue(input);
  return node.setOutput(builder.generate(
      shape, input.elementType, {}, [&](ScalarBuilder &b, ValueRange) -> Value {
        SmallVector<Value> indices;
        for (auto [loop, size, low] : llvm::enumerate(input.shape, before)) {
          Value index = linalg::IndexOp::create(b, loop);
          if (size != shape[loop])
            index =
                foldIndex(b, mode, b.sub(index, builder.sizes.getValue(low)),
                          builder.sizes.getValue(size));
          indices.push_back(index);
        }
        return tensor::ExtractOp::create(b, source, indices);
      }));
}

static FailureOr<Value> getFiller(Node &node, GraphBuilder &builder) {
  Type type = node[0].elementType;
  if (!node.hasInput(2))
    return {arith::ConstantOp::create(builder,
                                      builder.getZeroAttr(getSignless(type)))};
  if (node[2].elementType != type || getProduct(node[2].shape) != 1)
    return builder.emitError()
           << "'constant_value' must be one element of type " << type
           << ", but is " << node[2].getType();
  if (node[2].splat)
    return {arith::ConstantOp::create(builder, node[2].splat)};
  return {tensor::ExtractOp::create(
      builder, builder.getValue(builder.reshape(node[2], {})), ValueRange())};
}

static LogicalResult importPad(Node &node, GraphBuilder &builder) {
  StringRef mode = node.getString("mode").value_or("constant");
  if (!llvm::is_contained({"constant", "edge", "reflect", "wrap"}, mode))
    return builder.emitError() << "unknown 'mode' '" << mode << "'";
  int64_t rank = node[0].getRank();
  FailureOr<Shape> pads = node.getSizes(1, "pads");
  FailureOr<Shape> list = node.hasInput(3)
                              ? node.getSizes(3, "axes")
                              : llvm::to_vector_of<Size, 4>(llvm::seq(rank));
  if (failed(pads) || failed(list))
    return failure();
  FailureOr<SmallVector<int64_t>> axes = node.normalizeAxes(*list, rank);
  if (failed(axes))
    return failure();
  if (pads->size() != 2 * axes->size())
    return builder.emitError() << "'pads' must have " << 2 * axes->size()
                               << " elements, but has " << pads->size();

  // A negative amount crops, and does so first.
  SizeSolver &sizes = builder.sizes;
  Shape before(rank, 0), after(rank, 0), starts(rank, 0), kept = node[0].shape;
  for (auto [index, axis] : llvm::enumerate(*axes)) {
    Size low = (*pads)[index], high = (*pads)[index + axes->size()];
    before[axis] = sizes.getMax(low, 0);
    after[axis] = sizes.getMax(high, 0);
    starts[axis] = before[axis] - low;
    Size cropped = starts[axis] + after[axis] - high;
    if (failed(builder.requireAtMost(cropped, kept[axis], "to crop")))
      return failure();
    kept[axis] = kept[axis] - cropped;
  }
  Tensor input =
      builder.slice(node[0], starts, kept, SmallVector<int64_t>(rank, 1));
  if (mode != "constant")
    return repeatBorders(node, builder, mode, input, before, after);
  FailureOr<Value> filler = getFiller(node, builder);
  if (failed(filler))
    return failure();
  return node.setOutput(pad(builder, input, before, after, *filler));
}

void asp::addPaddingOps(OpTable &table) { table["Pad"] = {importPad, 2, 4}; }
