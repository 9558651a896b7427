//===- WindowOps.cpp - Imports convolutions and pooling -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each of these is a reduction whose input is indexed by sliding windows, after
// explicit padding. Tensors are [batch, channel, spatial...].
//
//===----------------------------------------------------------------------===//

#include "Node.h"
#include "Padding.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Geometry
//===----------------------------------------------------------------------===//

namespace {
/// How windows slide along the spatial dimensions.
struct Geometry {
  size_t getRank() const { return kernel.size(); }
  /// The distance from a window's first element to just past its last.
  int64_t getSpan(size_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  bool isSame() const { return autoPad.starts_with("SAME"); }
  /// Splits `total` padding between the two ends of `axis`.
  void spreadPadding(SizeSolver &sizes, size_t axis, const Size &total) {
    before[axis] = sizes.getQuotient(total + (autoPad != "SAME_UPPER"), 2);
    after[axis] = total - before[axis];
  }
  /// The indices into the padded input, given the first loop over the result's
  /// positions and the first over a window.
  SmallVector<AffineExpr> getIndices(Builder &builder, unsigned firstOutput,
                                     unsigned firstKernel) const {
    return llvm::map_to_vector(llvm::seq(getRank()), [&](size_t axis) {
      return builder.getAffineDimExpr(firstOutput + axis) * strides[axis] +
             builder.getAffineDimExpr(firstKernel + axis) * dilations[axis];
    });
  }

  SmallVector<int64_t> kernel, strides, dilations;
  StringRef autoPad;
  Shape before, after;
  /// The number of windows.
  Shape output;
};
} // namespace

/// Reads a list of `length` numbers from `minimum` up, which is its default.
static FailureOr<SmallVector<int64_t>> getList(Node &node,
                                               GraphBuilder &builder,
                                               StringRef name, size_t length,
                                               int64_t minimum) {
  SmallVector<int64_t> list =
      node.getInts(name).value_or(SmallVector<int64_t>(length, minimum));
  if (list.size() != length || llvm::any_of(list, [&](int64_t number) {
        return number < minimum || number > INT32_MAX;
      }))
    return builder.emitError()
           << "'" << name << "' must be " << length << " numbers from "
           << minimum << " to " << INT32_MAX << ", but is [" << list << "]";
  return list;
}

/// Reads the attributes that all these ops share. `output` is left empty.
static FailureOr<Geometry> readGeometry(Node &node, GraphBuilder &builder,
                                        ArrayRef<int64_t> kernel) {
  size_t rank = kernel.size();
  Geometry geometry;
  geometry.kernel.assign(kernel);
  geometry.autoPad = node.getString("auto_pad").value_or("NOTSET");
  if (!llvm::is_contained({"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"},
                          geometry.autoPad))
    return builder.emitError()
           << "unknown 'auto_pad' '" << geometry.autoPad << "'";
  auto strides = getList(node, builder, "strides", rank, 1);
  auto dilations = getList(node, builder, "dilations", rank, 1);
  auto pads = getList(node, builder, "pads", 2 * rank, 0);
  if (failed(strides) || failed(dilations) || failed(pads))
    return failure();
  if (geometry.autoPad != "NOTSET" && *llvm::max_element(*pads) != 0)
    return builder.emitError() << "cannot have both 'pads' and 'auto_pad'";
  for (auto [size, dilation] : llvm::zip_equal(kernel, *dilations))
    if (size > INT32_MAX / dilation)
      return builder.emitError()
             << "a window spans more than the limit of " << INT32_MAX;
  geometry.strides = *strides;
  geometry.dilations = *dilations;
  geometry.before.assign(pads->begin(), pads->begin() + rank);
  geometry.after.assign(pads->begin() + rank, pads->end());
  return geometry;
}

/// Counts the windows that fit. With `roundUp`, one more may stick out.
static LogicalResult slideOver(GraphBuilder &builder, Geometry &geometry,
                               ArrayRef<Size> input, bool roundUp = false) {
  SizeSolver &sizes = builder.sizes;
  for (auto [axis, size, stride] : llvm::enumerate(input, geometry.strides)) {
    int64_t span = geometry.getSpan(axis);
    if (geometry.isSame()) {
      Size count = sizes.countSteps(0, size, stride);
      geometry.spreadPadding(
          sizes, axis, sizes.getMax((count - 1) * stride + span - size, 0));
      geometry.output.push_back(count);
      continue;
    }
    Size slack = size + geometry.before[axis] + geometry.after[axis] - span;
    if (roundUp)
      slack = slack + (stride - 1);
    if (failed(builder.requireAtMost(size - slack, size, "to hold a window")))
      return failure();
    Size count = sizes.getQuotient(slack, stride) + 1;
    // No window starts in the padding at the end.
    if (roundUp)
      count = sizes.getMin(
          count, sizes.countSteps(0, size + geometry.before[axis], stride));
    geometry.output.push_back(count);
  }
  return success();
}

static LogicalResult requireSpatial(Node &node, GraphBuilder &builder) {
  if (node[0].getRank() >= 3)
    return success();
  return builder.emitError()
         << "needs a batch, a channel and a spatial dimension, but got "
         << node[0].getType();
}

/// A generic whose first loops are those of `init`, and the others reductions.
static Value createReduction(GraphBuilder &builder, ValueRange inputs,
                             ArrayRef<ArrayRef<AffineExpr>> indices,
                             unsigned numLoops, Value init, Payload combine) {
  unsigned rank = cast<ShapedType>(init.getType()).getRank();
  auto maps = llvm::map_to_vector(indices, [&](ArrayRef<AffineExpr> results) {
    return AffineMap::get(numLoops, /*symbolCount=*/0, results,
                          builder.getContext());
  });
  maps.push_back(builder.getMultiDimIdentityMap(numLoops).getMajorSubMap(rank));
  SmallVector<utils::IteratorType> iterators(rank,
                                             utils::IteratorType::parallel);
  iterators.resize(numLoops, utils::IteratorType::reduction);
  return linalg::GenericOp::create(
             builder, init.getType(), inputs, init, maps, iterators,
             [&](OpBuilder &nested, Location loc, ValueRange arguments) {
               ScalarBuilder b(loc, nested);
               linalg::YieldOp::create(b, combine(b, arguments));
             })
      .getResult(0);
}

static void appendLoops(Builder &builder, SmallVectorImpl<AffineExpr> &indices,
                        unsigned first, unsigned count) {
  for (unsigned loop : llvm::seq(first, first + count))
    indices.push_back(builder.getAffineDimExpr(loop));
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

namespace {
/// The weight of a convolution, and the channels in each of its groups.
struct Filter {
  Tensor weight;
  /// Whether the weight has input channels first.
  bool isTransposed;
  int64_t groups, channels, features;
  SmallVector<int64_t> kernel;
};
} // namespace

static FailureOr<Filter> readFilter(Node &node, GraphBuilder &builder,
                                    bool isTransposed) {
  if (failed(requireSpatial(node, builder)))
    return failure();
  SmallVector<int64_t> shape = getStaticShape(node[1].shape);
  if (node[1].getRank() != node[0].getRank() || *llvm::min_element(shape) <= 0)
    return builder.emitError()
           << "needs a weight of the input's rank with fixed, positive sizes, "
              "but got "
           << node[1].getType();
  int64_t groups = node.getInt("group").value_or(1);
  if (groups <= 0 || shape[0] % groups != 0)
    return builder.emitError() << "cannot split " << shape[0]
                               << " channels into " << groups << " groups";
  shape[0] /= groups;
  Filter filter = {node[1],
                   isTransposed,
                   groups,
                   shape[!isTransposed],
                   shape[isTransposed],
                   llvm::to_vector(llvm::drop_begin(shape, 2))};
  if (node.getInts("kernel_shape").value_or(filter.kernel) != filter.kernel)
    return builder.emitError()
           << "'kernel_shape' disagrees with the weight " << node[1].getType();
  if (failed(builder.requireEqual(node[0].shape[1], groups * filter.channels,
                                  "to match the weight's input channels")))
    return failure();
  if (node.hasInput(2) && node[2].shape != Shape{groups * filter.features})
    return builder.emitError() << "needs a bias of " << groups * filter.features
                               << " elements, but got " << node[2].getType();
  return filter;
}

/// Splits dimension `axis` into `groups` parts of `size`, unless there is one.
static Value splitGroups(GraphBuilder &builder, Tensor tensor, int64_t axis,
                         int64_t groups, int64_t size) {
  tensor.shape[axis] = groups * size;
  Shape shape = tensor.shape;
  shape[axis] = size;
  if (groups > 1)
    shape.insert(shape.begin() + axis, groups);
  return builder.getValue(builder.reshape(tensor, shape));
}

static Tensor convolve(GraphBuilder &builder, const Tensor &padded,
                       const Filter &filter, const Geometry &geometry) {
  Type type = padded.elementType;
  Shape shape = {padded.shape[0], filter.groups * filter.features};
  llvm::append_range(shape, geometry.output);
  if (llvm::is_contained(shape, 0))
    return builder.makeSplat(shape, type, builder.getZeroAttr(type));

  // The loops are (image, group?, feature, output..., kernel..., channel).
  unsigned rank = geometry.getRank(), hasGroups = filter.groups > 1;
  unsigned feature = 1 + hasGroups, firstKernel = feature + 1 + rank;
  unsigned channel = firstKernel + rank;
  SmallVector<AffineExpr> inputIndices, weightIndices;
  appendLoops(builder, inputIndices, 0, 1 + hasGroups);
  appendLoops(builder, inputIndices, channel, 1);
  inputIndices.append(geometry.getIndices(builder, feature + 1, firstKernel));
  appendLoops(builder, weightIndices, 1, hasGroups);
  appendLoops(builder, weightIndices, filter.isTransposed ? channel : feature,
              1);
  appendLoops(builder, weightIndices, filter.isTransposed ? feature : channel,
              1);
  appendLoops(builder, weightIndices, firstKernel, rank);

  Value input = splitGroups(builder, padded, 1, filter.groups, filter.channels);
  Value weight =
      splitGroups(builder, filter.weight, 0, filter.groups,
                  filter.isTransposed ? filter.channels : filter.features);
  Tensor sum{type, shape};
  sum.shape[1] = filter.features;
  if (hasGroups)
    sum.shape.insert(sum.shape.begin() + 1, filter.groups);
  sum.value = createReduction(
      builder, {input, weight}, {inputIndices, weightIndices}, channel + 1,
      builder.createFilled(sum.shape, builder.getZeroAttr(type)),
      [](ScalarBuilder &b, ValueRange x) {
        return b.add(x[2], b.mul(x[0], x[1]));
      });
  return builder.reshape(sum, shape);
}

static Tensor addBias(Node &node, GraphBuilder &builder, const Tensor &sum) {
  if (!node.hasInput(2))
    return sum;
  AffineMap identity = builder.getMultiDimIdentityMap(sum.getRank());
  return builder.generate(
      sum.shape, sum.elementType,
      {{sum, identity}, {node[2], identity.getSubMap(1)}},
      [](ScalarBuilder &b, ValueRange x) { return b.add(x[0], x[1]); });
}

static LogicalResult importConv(Node &node, GraphBuilder &builder) {
  FailureOr<Filter> filter = readFilter(node, builder, /*isTransposed=*/false);
  if (failed(filter))
    return failure();
  FailureOr<Geometry> geometry = readGeometry(node, builder, filter->kernel);
  if (failed(geometry) ||
      failed(
          slideOver(builder, *geometry, ArrayRef(node[0].shape).drop_front(2))))
    return failure();
  Value zero = arith::ConstantOp::create(
      builder, builder.getZeroAttr(node[0].elementType));
  Tensor padded =
      pad(builder, node[0], geometry->before, geometry->after, zero);
  return node.setOutput(
      addBias(node, builder, convolve(builder, padded, *filter, *geometry)));
}

/// Finds the size and the cropping of a transposed convolution's result.
static LogicalResult sizeTransposed(Node &node, GraphBuilder &builder,
                                    Geometry &geometry) {
  size_t rank = geometry.getRank();
  bool hasShape = node.getInts("output_shape").has_value();
  auto shape = getList(node, builder, "output_shape", rank, 0);
  auto extra = getList(node, builder, "output_padding", rank, 0);
  if (failed(shape) || failed(extra))
    return failure();
  for (auto [axis, stride] : llvm::enumerate(geometry.strides)) {
    Size size = node[0].shape[2 + axis];
    if (failed(builder.requireAtMost(1, size, "to be spread out")))
      return failure();
    Size full = (size - 1) * stride + geometry.getSpan(axis) + (*extra)[axis];
    Size output = hasShape ? (*shape)[axis]
                  : geometry.isSame()
                      ? size * stride
                      : full - geometry.before[axis] - geometry.after[axis];
    if (failed(builder.requireAtMost(0, output, "as the size of the result")))
      return failure();
    if (hasShape || geometry.isSame())
      geometry.spreadPadding(builder.sizes, axis,
                             builder.sizes.getMax(full - output, 0));
    geometry.output.push_back(output);
  }
  return success();
}

/// Spreads `input` out by the strides, with zeros between, and mirrors it.
static Tensor spreadMirrored(GraphBuilder &builder, const Tensor &input,
                             const Geometry &geometry) {
  Shape shape = input.shape;
  for (auto [axis, output] : llvm::enumerate(geometry.output))
    shape[2 + axis] = output + (geometry.getSpan(axis) - 1);
  Value source = builder.getValue(input);
  return builder.generate(
      shape, input.elementType, {}, [&](ScalarBuilder &b, ValueRange) {
        SizeSolver &sizes = builder.sizes;
        Type type = b.getIndexType();
        SmallVector<Value> indices = {linalg::IndexOp::create(b, 0),
                                      linalg::IndexOp::create(b, 1)};
        Value hits = b.constant(b.getBoolAttr(true));
        for (auto [axis, output] : llvm::enumerate(geometry.output)) {
          Value position =
              b.sub(sizes.getValue(output - 1 + geometry.before[axis]),
                    linalg::IndexOp::create(b, 2 + axis));
          Value stride = sizes.getValue(geometry.strides[axis]);
          Value index =
              b.min(b.createOrFold<arith::DivSIOp>(
                        b.max(position, sizes.getValue(0), type), stride),
                    sizes.getValue(input.shape[2 + axis] - 1), type);
          hits = b.createOrFold<arith::AndIOp>(
              hits, b.compare(Comparison::Equal, b.mul(index, stride), position,
                              type));
          indices.push_back(index);
        }
        Value element = tensor::ExtractOp::create(b, source, indices);
        return b.select(hits, element, b.constant(element, 0));
      });
}

/// This is a convolution of the spread input with the mirrored weight.
/// Mirroring the input and the result instead leaves the weight prunable.
static LogicalResult importConvTranspose(Node &node, GraphBuilder &builder) {
  FailureOr<Filter> filter = readFilter(node, builder, /*isTransposed=*/true);
  if (failed(filter))
    return failure();
  FailureOr<Geometry> geometry = readGeometry(node, builder, filter->kernel);
  if (failed(geometry) || failed(sizeTransposed(node, builder, *geometry)))
    return failure();
  Tensor spread = spreadMirrored(builder, node[0], *geometry);
  llvm::fill(geometry->strides, 1);
  Tensor mirrored = convolve(builder, spread, *filter, *geometry);

  Shape starts = {0, 0};
  for (const Size &size : geometry->output)
    starts.push_back(size - 1);
  SmallVector<int64_t> steps = {1, 1};
  steps.resize(starts.size(), -1);
  return node.setOutput(addBias(
      node, builder, builder.slice(mirrored, starts, mirrored.shape, steps)));
}

//===----------------------------------------------------------------------===//
// Pooling
//===----------------------------------------------------------------------===//

static FailureOr<Geometry> readPooling(Node &node, GraphBuilder &builder) {
  if (failed(requireSpatial(node, builder)))
    return failure();
  if (!node.getInts("kernel_shape"))
    return builder.emitError() << "needs a 'kernel_shape'";
  auto kernel =
      getList(node, builder, "kernel_shape", node[0].getRank() - 2, 1);
  if (failed(kernel))
    return failure();
  FailureOr<Geometry> geometry = readGeometry(node, builder, *kernel);
  if (failed(geometry))
    return failure();
  bool roundUp =
      node.getInt("ceil_mode").value_or(0) && geometry->autoPad == "NOTSET";
  if (failed(slideOver(builder, *geometry,
                       ArrayRef(node[0].shape).drop_front(2), roundUp)))
    return failure();
  return geometry;
}

/// Combines each window of the last dimensions of `input`, which is padded with
/// `neutral` as far as the windows reach.
static Tensor pool(GraphBuilder &builder, const Tensor &input,
                   const Geometry &geometry, TypedAttr neutral,
                   Payload combine) {
  unsigned rank = input.getRank(), outer = rank - geometry.getRank();
  Tensor result{input.elementType, input.shape};
  Shape after;
  for (auto [axis, output] : llvm::enumerate(geometry.output)) {
    Size reach = (output - 1) * geometry.strides[axis] + geometry.getSpan(axis);
    after.push_back(builder.sizes.getMax(
        reach - geometry.before[axis] - input.shape[outer + axis], 0));
    result.shape[outer + axis] = output;
  }
  if (llvm::is_contained(result.shape, 0))
    return builder.makeSplat(result.shape, result.elementType, neutral);
  Value padded =
      builder.getValue(pad(builder, input, geometry.before, after,
                           arith::ConstantOp::create(builder, neutral)));

  // As in upstream's pooling ops, an unread operand gives the window's size.
  Value window =
      builder.createEmpty(Shape(ArrayRef(geometry.kernel)), input.elementType);
  SmallVector<AffineExpr> inputIndices, windowIndices;
  appendLoops(builder, inputIndices, 0, outer);
  inputIndices.append(geometry.getIndices(builder, outer, rank));
  appendLoops(builder, windowIndices, rank, geometry.getRank());
  result.value = createReduction(
      builder, {padded, window}, {inputIndices, windowIndices},
      rank + geometry.getRank(), builder.createFilled(result.shape, neutral),
      [&](ScalarBuilder &b, ValueRange x) { return combine(b, {x[0], x[2]}); });
  return result;
}

static LogicalResult importMaxPool(Node &node, GraphBuilder &builder) {
  if (node.hasOutput(1))
    return builder.emitError() << "the output 'Indices' is not supported";
  node.getInt("storage_order");
  FailureOr<Geometry> geometry = readPooling(node, builder);
  if (failed(geometry))
    return failure();
  Type type = node[0].elementType;
  using enum arith::AtomicRMWKind;
  TypedAttr lowest =
      arith::getIdentityValueAttr(type.isFloat()     ? maximumf
                                  : isUnsigned(type) ? maxu
                                                     : maxs,
                                  getSignless(type), builder, builder.getLoc());
  return node.setOutput(pool(
      builder, node[0], *geometry, lowest,
      [&](ScalarBuilder &b, ValueRange x) { return b.max(x[0], x[1], type); }));
}

/// With `ceil_mode` a window may overhang the padding. ONNX's reference counts
/// those elements, and ONNX Runtime does not. PyTorch sides with the latter,
/// but has no dilations, so for those nothing tells what a model's author
/// meant.
static LogicalResult refuseDilatedOverhang(Node &node, GraphBuilder &builder,
                                           const Geometry &geometry) {
  if (!node.getInt("ceil_mode").value_or(0) || geometry.autoPad != "NOTSET")
    return success();
  for (auto [axis, output] : llvm::enumerate(geometry.output))
    if (geometry.dilations[axis] > 1 &&
        failed(builder.requireAtMost(
            (output - 1) * geometry.strides[axis] + geometry.getSpan(axis),
            node[0].shape[2 + axis] + geometry.before[axis] +
                geometry.after[axis],
            "since runtimes disagree on what 'count_include_pad' counts of a "
            "dilated window that overhangs the padding")))
      return failure();
  return success();
}

static LogicalResult importAveragePool(Node &node, GraphBuilder &builder) {
  FailureOr<Geometry> geometry = readPooling(node, builder);
  if (failed(geometry))
    return failure();
  bool countsPadding = node.getInt("count_include_pad").value_or(0);
  if (countsPadding && failed(refuseDilatedOverhang(node, builder, *geometry)))
    return failure();
  Type type = node[0].elementType, wide = getAccumulatorType(type);
  auto sumWindows = [&](const Tensor &input) {
    return pool(
        builder, input, *geometry, builder.getZeroAttr(wide),
        [](ScalarBuilder &b, ValueRange x) { return b.add(x[0], x[1]); });
  };
  Tensor sums = sumWindows(builder.convert(node[0], wide));

  // The divisors are the sums of a one for each element that counts.
  Shape counted(ArrayRef(node[0].shape).drop_front(2));
  if (countsPadding)
    for (auto [size, before, after] :
         llvm::zip_equal(counted, geometry->before, geometry->after))
      size = size + std::exchange(before, 0) + after;
  Tensor counts =
      sumWindows(builder.makeSplat(counted, wide, builder.getOneAttr(wide)));
  return node.setOutput(builder.mapTo(
      sums.shape, type, {sums, counts}, [&](ScalarBuilder &b, ValueRange x) {
        return b.convert(b.div(x[0], x[1]), wide, type);
      }));
}

void asp::addWindowOps(OpTable &table) {
  using enum TypeClass;
  table["AveragePool"] = {importAveragePool, 1, 1, Float};
  table["Conv"] = {importConv, 2, 3, Float, /*isHomogeneous=*/true};
  table["ConvTranspose"] = {importConvTranspose, 2, 3, Float,
                            /*isHomogeneous=*/true};
  table["MaxPool"] = {importMaxPool,   1, 1, Number, /*isHomogeneous=*/false,
                      /*maxOutputs=*/2};
}
