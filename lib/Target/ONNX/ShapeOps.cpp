//===- ShapeOps.cpp - Ops that read or change shapes ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;

static LogicalResult importShape(Node &node, GraphBuilder &builder) {
  int64_t rank = node[0].getRank();
  auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t start = clamp(node.getInt("start").value_or(0));
  int64_t end = std::max(start, clamp(node.getInt("end").value_or(rank)));
  return node.setOutput(builder.makeElements(
      Size(end - start), builder.getI64Type(),
      ArrayRef(node[0].shape).slice(start, end - start).vec()));
}

static LogicalResult importSize(Node &node, GraphBuilder &builder) {
  return node.setOutput(builder.makeElements({}, builder.getI64Type(),
                                             {getProduct(node[0].shape)}));
}

/// The products of two shapes, less the sizes that both have. Sums such as
/// `sequence - 1` would not divide out afterwards.
static std::pair<Size, Size> getCancelledProducts(Shape lhs,
                                                  ArrayRef<Size> rhs) {
  Size product = 1;
  for (const Size &size : rhs) {
    if (auto *match = llvm::find(lhs, size); match != lhs.end() && size != 0)
      lhs.erase(match);
    else
      product = product * size;
  }
  return {getProduct(lhs), product};
}

static LogicalResult importReshape(Node &node, GraphBuilder &builder) {
  const Shape &input = node[0].shape;
  FailureOr<Shape> requested = node.getSizes(1, "shape");
  if (failed(requested))
    return failure();
  bool copiesForZero = !node.getInt("allowzero").value_or(0);
  std::string purpose = "to reshape " + builder.sizes.describeShape(input) +
                        " to " + builder.sizes.describeShape(*requested);

  Shape shape;
  std::optional<size_t> inferred;
  for (auto [axis, size] : llvm::enumerate(*requested)) {
    if (size == -1 && !inferred) {
      inferred = axis;
    } else if (axis < input.size() &&
               (size == input[axis] || (copiesForZero && size == 0))) {
      shape.push_back(input[axis]);
    } else {
      // A size that turned out to be zero would have another meaning.
      if (failed(builder.requireAtMost(copiesForZero, size, purpose)))
        return failure();
      shape.push_back(size);
    }
  }
  if (failed(builder.verifyShape(shape)))
    return failure();
  if (inferred) {
    auto [total, known] = getCancelledProducts(input, shape);
    if (failed(builder.requireAtMost(1, known, purpose)))
      return failure();
    shape.insert(shape.begin() + *inferred,
                 builder.sizes.getQuotient(total, known));
  }
  auto [before, after] = getCancelledProducts(input, shape);
  if (failed(builder.requireEqual(before, after, purpose)))
    return failure();
  return node.setOutput(builder.reshape(node[0], shape));
}

static LogicalResult importFlatten(Node &node, GraphBuilder &builder) {
  ArrayRef<Size> input = node[0].shape;
  FailureOr<int64_t> axis = node.getInt("axis").value_or(1);
  if (*axis != node[0].getRank())
    axis = node.normalizeAxis(*axis, node[0].getRank());
  if (failed(axis))
    return failure();
  return node.setOutput(
      builder.reshape(node[0], {getProduct(input.take_front(*axis)),
                                getProduct(input.drop_front(*axis))}));
}

static LogicalResult importUnsqueeze(Node &node, GraphBuilder &builder) {
  FailureOr<Shape> list = node.getMovedList("axes", 13);
  if (failed(list))
    return failure();
  if (list->empty() && !node.hasInput(1))
    return builder.emitError() << "needs 'axes'";
  auto axes = node.normalizeAxes(*list, node[0].getRank() + list->size());
  if (failed(axes))
    return failure();
  llvm::sort(*axes);
  Shape shape = node[0].shape;
  for (int64_t axis : *axes)
    shape.insert(shape.begin() + axis, 1);
  return node.setOutput(builder.reshape(node[0], shape));
}

static LogicalResult importSqueeze(Node &node, GraphBuilder &builder) {
  FailureOr<Shape> list = node.getMovedList("axes", 13);
  if (failed(list))
    return failure();
  auto axes = node.normalizeAxes(*list, node[0].getRank());
  if (failed(axes))
    return failure();

  Shape shape;
  for (auto [axis, size] : llvm::enumerate(node[0].shape)) {
    if (llvm::is_contained(*axes, static_cast<int64_t>(axis))) {
      if (failed(builder.requireEqual(size, 1, "to be squeezed")))
        return failure();
    } else if (!axes->empty() || size != 1) {
      // The rank is static, so a dynamic size must be one that stays.
      if (axes->empty() && !size.isConstant() &&
          failed(builder.requireAtMost(2, size, "when 'axes' is left out")))
        return failure();
      shape.push_back(size);
    }
  }
  return node.setOutput(builder.reshape(node[0], shape));
}

static LogicalResult importExpand(Node &node, GraphBuilder &builder) {
  FailureOr<Shape> requested = node.getSizes(1, "shape");
  if (failed(requested))
    return failure();
  for (const Size &size : *requested)
    if (failed(builder.requireAtMost(0, size, "to be a size")))
      return failure();
  FailureOr<Shape> shape = builder.broadcastShapes(node[0].shape, *requested);
  if (failed(shape))
    return failure();
  if (*shape == node[0].shape)
    return node.setOutput(node[0]);
  return node.setOutput(builder.mapTo(
      *shape, node[0].elementType, node[0],
      [](ScalarBuilder &, ValueRange x) { return x[0]; },
      [](ArrayRef<Size> x) { return x[0]; }));
}

static LogicalResult importTranspose(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  SmallVector<int64_t> permutation = node.getInts("perm").value_or(
      llvm::to_vector(llvm::reverse(llvm::seq(input.getRank()))));
  if (std::ssize(permutation) != input.getRank() ||
      !isPermutationVector(permutation))
    return builder.emitError()
           << "'perm' [" << ArrayRef(permutation) << "] does not permute "
           << input.getRank() << " dimensions";
  if (isIdentityPermutation(permutation))
    return node.setOutput(input);

  Type type = input.elementType;
  Shape shape(applyPermutation(ArrayRef(input.shape), permutation));
  if (input.splat)
    return node.setOutput(builder.makeSplat(shape, type, input.splat));
  if (input.elements) {
    SmallVector<int64_t> inverse = invertPermutationVector(permutation);
    return node.setOutput(
        builder.tabulate(shape, type, [&](ArrayRef<int64_t> position) {
          return builder.getElement(input, applyPermutation(position, inverse));
        }));
  }
  Value operand = builder.getValue(input);
  auto transpose = linalg::TransposeOp::create(
      builder, operand, builder.createEmpty(shape, type), permutation);
  return node.setOutput(Tensor{type, shape, transpose->getResult(0)});
}

/// The shape of the concatenation of `inputs`.
static FailureOr<Shape> concatShapes(GraphBuilder &builder,
                                     ArrayRef<Tensor> inputs, size_t axis) {
  Shape shape = inputs.front().shape;
  for (const Tensor &input : inputs.drop_front()) {
    std::string shapes = builder.sizes.describeShape(inputs.front().shape) +
                         " and " + builder.sizes.describeShape(input.shape);
    if (input.shape.size() != shape.size())
      return builder.emitError() << "cannot concatenate " << shapes;
    for (auto [dim, size, other] : llvm::enumerate(shape, input.shape)) {
      FailureOr<Size> joined =
          dim == axis
              ? size + other
              : builder.requireEqual(size, other, "to concatenate " + shapes);
      if (failed(joined))
        return failure();
      size = *joined;
    }
  }
  return shape;
}

static LogicalResult importConcat(Node &node, GraphBuilder &builder) {
  std::optional<int64_t> attribute = node.getInt("axis");
  if (!attribute)
    return builder.emitError() << "needs the integer attribute 'axis'";
  FailureOr<int64_t> axis = node.normalizeAxis(*attribute, node[0].getRank());
  if (failed(axis))
    return failure();
  FailureOr<Shape> shape = concatShapes(builder, node.getInputs(), *axis);
  if (failed(shape))
    return failure();

  Type type = node[0].elementType;
  if (canTrackElements(*shape, type) &&
      llvm::all_of(node.getInputs(), std::mem_fn(&Tensor::hasElements)))
    return node.setOutput(
        builder.tabulate(*shape, type, [&](ArrayRef<int64_t> position) {
          SmallVector<int64_t> source(position);
          const Tensor *input = node.getInputs().begin();
          while (source[*axis] >= *input->shape[*axis].getConstant())
            source[*axis] -= *input++->shape[*axis].getConstant();
          return builder.getElement(*input, source);
        }));
  if (llvm::is_contained(*shape, 0))
    return node.setOutput(
        Tensor{type, *shape, builder.createEmpty(*shape, type)});

  SmallVector<Value> operands;
  for (const Tensor &input : node.getInputs())
    if (input.shape[*axis] != 0)
      operands.push_back(builder.getValue(input));
  Value result = operands.size() == 1
                     ? operands.front()
                     : tensor::ConcatOp::create(builder, *axis, operands);
  return node.setOutput(Tensor{type, *shape, result});
}

void asp::addShapeOps(OpTable &table) {
  table["Concat"] = {importConcat, 1, OpImporter::kVariadic, TypeClass::Any,
                     /*isHomogeneous=*/true};
  table["Expand"] = {importExpand, 2, 2};
  table["Flatten"] = {importFlatten, 1, 1};
  table["Reshape"] = {importReshape, 2, 2};
  table["Shape"] = {importShape, 1, 1};
  table["Size"] = {importSize, 1, 1};
  table["Squeeze"] = {importSqueeze, 1, 2};
  table["Transpose"] = {importTranspose, 1, 1};
  table["Unsqueeze"] = {importUnsqueeze, 1, 2};
}
