//===- IndexingOps.cpp - Slices and gathers -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

/// Takes `length` positions along `axis`, starting at `start`.
static Tensor sliceAxis(GraphBuilder &builder, const Tensor &input,
                        int64_t axis, const Size &start, const Size &length) {
  Shape starts(input.getRank(), 0), shape = input.shape;
  starts[axis] = start;
  shape[axis] = length;
  return builder.slice(input, starts, shape,
                       SmallVector<int64_t>(input.getRank(), 1));
}

/// Counts a position that may be negative from the front.
static FailureOr<Size> wrapPosition(GraphBuilder &builder, const Size &position,
                                    const Size &size) {
  if (builder.sizes.isLess(position, 0))
    return position + size;
  // A dynamic position, such as `-sequence`, has to keep one sign.
  bool isNegative = position != 0 && builder.sizes.isAtMost(position, 0);
  if (failed(builder.requireAtMost(isNegative,
                                   isNegative ? position * -1 : position,
                                   "to serve as a position")))
    return failure();
  return isNegative ? position + size : position;
}

/// Resolves a bound of a slice along a dimension of size `size`, and clamps it
/// to [`min`, `max`].
static FailureOr<Size> resolveBound(GraphBuilder &builder, const Size &bound,
                                    const Size &size, const Size &min,
                                    const Size &max) {
  SizeSolver &sizes = builder.sizes;
  std::optional<int64_t> constant = bound.getConstant();
  // The specification's way to say "to the end".
  if (constant && !size.isConstant() &&
      (*constant >= INT32_MAX || *constant <= -INT32_MAX))
    return *constant > 0 ? max : sizes.getMin(min, max);

  // Clamping would hide that `table[:sequence]` has the size `sequence` and
  // that `x[:1]` has the size one, so these are required to need none.
  bool isOne = !size.isConstant() && (bound == 1 || bound == -1);
  if (isOne && failed(builder.requireAtMost(1, size, "to be sliced")))
    return failure();
  FailureOr<Size> position = wrapPosition(builder, bound, size);
  if (failed(position))
    return failure();
  if (!constant && size.isConstant() && !sizes.isLess(size, *position) &&
      failed(builder.requireAtMost(*position, size,
                                   "to stay inside the tensor that it slices")))
    return failure();
  return sizes.getMin(sizes.getMax(*position, min), max);
}

static LogicalResult importSlice(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  FailureOr<Shape> starts = node.getBounds(1, "starts");
  if (failed(starts))
    return failure();
  FailureOr<Shape> ends = node.getBounds(2, "ends");
  if (failed(ends))
    return failure();
  FailureOr<Shape> list =
      node.hasInput(3)
          ? node.getSizes(3, "axes")
          : llvm::to_vector_of<Size, 4>(llvm::seq<int64_t>(starts->size()));
  if (failed(list))
    return failure();
  auto axes = node.normalizeAxes(*list, input.getRank());
  if (failed(axes))
    return failure();
  FailureOr<SmallVector<int64_t>> steps =
      node.hasInput(4) ? node.getConstants(4, "steps")
                       : SmallVector<int64_t>(starts->size(), 1);
  if (failed(steps))
    return failure();
  if (!llvm::all_equal(
          {starts->size(), ends->size(), axes->size(), steps->size()}))
    return builder.emitError()
           << "'starts', 'ends', 'axes' and 'steps' must be equally long";

  Shape offsets(input.getRank(), 0), shape = input.shape;
  SmallVector<int64_t> strides(input.getRank(), 1);
  for (auto [axis, start, end, step] :
       llvm::zip_equal(*axes, *starts, *ends, *steps)) {
    if (step == 0)
      return builder.emitError() << "a step must not be zero";
    const Size &size = input.shape[axis];
    Size max = step > 0 ? size : size - 1;
    FailureOr<Size> first = resolveBound(builder, start, size, 0, max);
    if (failed(first))
      return failure();
    FailureOr<Size> last =
        resolveBound(builder, end, size, step > 0 ? 0 : -1, max);
    if (failed(last))
      return failure();
    offsets[axis] = *first;
    shape[axis] = builder.sizes.countSteps(*first, *last, step);
    strides[axis] = shape[axis] == 1 ? 1 : step;
  }
  return node.setOutput(builder.slice(input, offsets, shape, strides));
}

static LogicalResult importSplit(Node &node, GraphBuilder &builder) {
  FailureOr<int64_t> axis =
      node.normalizeAxis(node.getInt("axis").value_or(0), node[0].getRank());
  if (failed(axis))
    return failure();
  FailureOr<Shape> parts = node.getMovedList("split", 13);
  if (failed(parts))
    return failure();
  const Size &size = node[0].shape[*axis];
  int64_t count = node.getNumOutputs();

  if (parts->empty()) {
    std::optional<int64_t> declared = node.getInt("num_outputs");
    if (declared.value_or(count) != count)
      return builder.emitError()
             << "'num_outputs' is " << *declared << ", but there are " << count;
    Size part = builder.sizes.countSteps(0, size, count);
    parts->assign(count, part);
    if (declared)
      parts->back() = size - part * (count - 1);
  }
  if (std::ssize(*parts) != count)
    return builder.emitError()
           << "has " << count << " outputs for " << parts->size() << " parts";
  std::string purpose = "to split into " + builder.sizes.describeShape(*parts);
  for (const Size &part : *parts)
    if (failed(builder.requireAtMost(0, part, purpose)))
      return failure();
  if (failed(builder.requireEqual(size, llvm::accumulate(*parts, Size()),
                                  purpose)))
    return failure();

  Size start = 0;
  for (auto [index, part] : llvm::enumerate(*parts)) {
    if (failed(node.setOutput(sliceAxis(builder, node[0], *axis, start, part),
                              index)))
      return failure();
    start = start + part;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Gathers
//===----------------------------------------------------------------------===//

namespace {
/// An axis of a gather's data whose position comes from a tensor of indices.
struct IndexedAxis {
  int64_t axis;
  MappedTensor indices;
};
} // namespace

/// Builds the gather of `shape` from `data`. The axes that are not `indexed`
/// take their positions from the result's `loops`, in order.
static FailureOr<Tensor> gather(GraphBuilder &builder, const Tensor &data,
                                ArrayRef<Size> shape,
                                ArrayRef<IndexedAxis> indexed,
                                ArrayRef<int64_t> loops) {
  SmallVector<MappedTensor, 2> inputs;
  for (const auto &[axis, indices] : indexed) {
    // Otherwise there would be no position to clamp a bad index to.
    if (!llvm::is_contained(shape, 0) &&
        failed(builder.requireAtMost(1, data.shape[axis], "to be indexed")))
      return failure();
    inputs.push_back(indices);
  }

  Value source = builder.getValue(data);
  auto payload = [&](ScalarBuilder &b, ValueRange indices) -> Value {
    Type type = b.getIndexType();
    SmallVector<Value> position(data.getRank());
    for (auto [use, given] : llvm::zip_equal(indexed, indices)) {
      const Size &size = data.shape[use.axis];
      Value index = b.convert(given, given.getType(), type);
      Value zero = b.constant(index, 0);
      Value isNegative = b.compare(Comparison::Less, index, zero, type);
      index = b.select(isNegative, b.add(index, builder.sizes.getValue(size)),
                       index);
      Value clamped = b.min(b.max(index, zero, type),
                            builder.sizes.getValue(size - 1), type);
      b.check(b.compare(Comparison::Equal, index, clamped, type),
              builder.getMessage("an index is out of range for size " +
                                 builder.sizes.describe(size)));
      position[use.axis] = clamped;
    }
    const int64_t *loop = loops.begin();
    for (Value &index : position)
      if (!index)
        index = linalg::IndexOp::create(b, *loop++);
    return tensor::ExtractOp::create(b, source, position);
  };
  return builder.generate(shape, data.elementType, inputs, payload);
}

static LogicalResult verifyIndices(Node &node, GraphBuilder &builder) {
  Type type = node[1].elementType;
  if (type.isSignlessInteger(32) || type.isSignlessInteger(64))
    return success();
  return builder.emitError() << "indices must be i32 or i64, but are " << type;
}

/// Checks known indices, and counts them from the front.
static FailureOr<Tensor> resolveIndices(GraphBuilder &builder, Tensor indices,
                                        const Size &size) {
  std::vector<Size> positions;
  for (const Size &index : *indices.elements) {
    FailureOr<Size> position = wrapPosition(builder, index, size);
    std::string purpose =
        "for index " + builder.sizes.describe(index) + " to be in range";
    if (failed(position) ||
        failed(builder.requireAtMost(0, *position, purpose)) ||
        failed(builder.requireAtMost(*position, size - 1, purpose)))
      return failure();
    positions.push_back(*position);
  }
  return builder.makeElements(indices.shape, builder.getI64Type(),
                              std::move(positions));
}

static LogicalResult importGather(Node &node, GraphBuilder &builder) {
  const Tensor &data = node[0], &indices = node[1];
  FailureOr<int64_t> axis =
      node.normalizeAxis(node.getInt("axis").value_or(0), data.getRank());
  if (failed(axis) || failed(verifyIndices(node, builder)))
    return failure();
  Shape shape(ArrayRef(data.shape).take_front(*axis));
  llvm::append_range(shape, indices.shape);
  llvm::append_range(shape, llvm::drop_begin(data.shape, *axis + 1));
  int64_t rank = shape.size(), end = *axis + indices.getRank();

  bool isSlice = indices.elements && indices.elements->size() == 1;
  bool isKnown =
      indices.elements && data.elements &&
      canTrackElements(shape, data.elementType) &&
      llvm::all_of(*indices.elements, std::mem_fn(&Size::isConstant));
  if (isSlice || isKnown) {
    FailureOr<Tensor> positions =
        resolveIndices(builder, indices, data.shape[*axis]);
    if (failed(positions))
      return failure();
    if (isSlice)
      return node.setOutput(builder.reshape(
          sliceAxis(builder, data, *axis, positions->elements->front(), 1),
          shape));
    return node.setOutput(builder.tabulate(
        shape, data.elementType, [&](ArrayRef<int64_t> position) {
          SmallVector<int64_t> source(position.take_front(*axis));
          source.push_back(
              *builder.getElement(*positions, position.take_front(end))
                   .getConstant());
          llvm::append_range(source, position.drop_front(end));
          return builder.getElement(data, source);
        }));
  }

  SmallVector<int64_t> loops = llvm::to_vector(llvm::seq(*axis));
  llvm::append_range(loops, llvm::seq(end, rank));
  AffineMap map = builder.getMultiDimIdentityMap(rank).dropResults(loops);
  return node.setOutput(
      gather(builder, data, shape, IndexedAxis{*axis, {indices, map}}, loops));
}

static LogicalResult importGatherElements(Node &node, GraphBuilder &builder) {
  const Tensor &data = node[0], &indices = node[1];
  int64_t rank = data.getRank();
  FailureOr<int64_t> axis =
      node.normalizeAxis(node.getInt("axis").value_or(0), rank);
  if (failed(axis) || failed(verifyIndices(node, builder)))
    return failure();
  if (indices.getRank() != rank)
    return builder.emitError() << "data and indices must have the same rank";

  SmallVector<int64_t> loops = llvm::to_vector(llvm::seq(rank));
  llvm::erase(loops, *axis);
  for (int64_t loop : loops)
    if (failed(builder.requireAtMost(indices.shape[loop], data.shape[loop],
                                     "for the indices to fit the data")))
      return failure();
  IndexedAxis indexed{*axis, {indices, builder.getMultiDimIdentityMap(rank)}};
  return node.setOutput(gather(builder, data, indices.shape, indexed, loops));
}

static LogicalResult importGatherND(Node &node, GraphBuilder &builder) {
  const Tensor &data = node[0], &indices = node[1];
  if (failed(verifyIndices(node, builder)))
    return failure();
  int64_t numBatch = node.getInt("batch_dims").value_or(0);
  int64_t numOuter = indices.getRank() - 1;
  if (numBatch < 0 || numBatch > numOuter)
    return builder.emitError() << "'batch_dims' must be below the rank of the "
                                  "indices, and not negative";
  int64_t depth = indices.shape.back().getConstant().value_or(0);
  if (depth < 1 || numBatch + depth > data.getRank())
    return builder.emitError() << "cannot index " << data.getType() << " with "
                               << indices.getType();
  for (int64_t axis : llvm::seq(numBatch))
    if (failed(builder.requireEqual(data.shape[axis], indices.shape[axis],
                                    "as a batch dimension")))
      return failure();

  ArrayRef<Size> outer = ArrayRef(indices.shape).drop_back();
  Shape shape(outer);
  llvm::append_range(shape, llvm::drop_begin(data.shape, numBatch + depth));
  AffineMap map =
      builder.getMultiDimIdentityMap(shape.size()).getSliceMap(0, numOuter);
  SmallVector<IndexedAxis, 2> indexed;
  for (int64_t i : llvm::seq(depth)) {
    Tensor column = sliceAxis(builder, indices, numOuter, i, 1);
    indexed.push_back({numBatch + i, {builder.reshape(column, outer), map}});
  }
  SmallVector<int64_t> loops = llvm::to_vector(llvm::seq(numBatch));
  llvm::append_range(loops, llvm::seq<int64_t>(numOuter, shape.size()));
  return node.setOutput(gather(builder, data, shape, indexed, loops));
}

//===----------------------------------------------------------------------===//
// Triangles and tiles
//===----------------------------------------------------------------------===//

static LogicalResult importTrilu(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  int64_t rank = input.getRank();
  Type i64 = builder.getI64Type();
  Tensor diagonal =
      node.hasInput(1) ? node[1] : builder.makeElements({}, i64, {0});
  if (rank < 2 || diagonal.elementType != i64 ||
      getProduct(diagonal.shape) != 1)
    return builder.emitError() << "needs matrices, and one i64 for 'k'";
  Comparison isKept = node.getInt("upper").value_or(1)
                          ? Comparison::GreaterOrEqual
                          : Comparison::LessOrEqual;
  AffineMap identity = builder.getMultiDimIdentityMap(rank);
  return node.setOutput(builder.generate(
      input.shape, input.elementType,
      {{input, identity},
       {builder.reshape(diagonal, {}), identity.getSubMap({})}},
      [&](ScalarBuilder &b, ValueRange x) {
        Value row = linalg::IndexOp::create(b, rank - 2);
        Value column = linalg::IndexOp::create(b, rank - 1);
        Value offset = b.convert(b.sub(column, row), b.getIndexType(), i64);
        return b.select(b.compare(isKept, offset, x[1], i64), x[0],
                        b.constant(x[0], 0));
      }));
}

/// Broadcasts along a new dimension before each old one, and merges the two.
static LogicalResult importTile(Node &node, GraphBuilder &builder) {
  const Tensor &input = node[0];
  FailureOr<Shape> repeats = node.getSizes(1, "repeats");
  if (failed(repeats))
    return failure();
  if (repeats->size() != input.shape.size())
    return builder.emitError()
           << "'repeats' must have an element for each dimension";
  Shape split, merged;
  SmallVector<unsigned> loops;
  for (auto [count, size] : llvm::zip_equal(*repeats, input.shape)) {
    if (failed(builder.requireAtMost(0, count, "to be a count")))
      return failure();
    if (count != 1)
      split.push_back(count);
    loops.push_back(split.size());
    split.push_back(size);
    merged.push_back(count * size);
  }
  if (failed(builder.verifyVolume(split)))
    return failure();
  AffineMap map = builder.getMultiDimIdentityMap(split.size()).getSubMap(loops);
  Tensor copies =
      builder.generate(split, input.elementType, MappedTensor{input, map},
                       [](ScalarBuilder &, ValueRange x) { return x[0]; });
  return node.setOutput(builder.reshape(copies, merged));
}

void asp::addIndexingOps(OpTable &table) {
  table["Tile"] = {importTile, 2, 2};
  table["Trilu"] = {importTrilu, 1, 2};
  table["Gather"] = {importGather, 2, 2};
  table["GatherElements"] = {importGatherElements, 2, 2};
  table["GatherND"] = {importGatherND, 2, 2};
  table["Slice"] = {importSlice, 3, 5};
  table["Split"] = {.import = importSplit,
                    .minInputs = 1,
                    .maxInputs = 2,
                    .maxOutputs = OpImporter::kVariadic};
}
