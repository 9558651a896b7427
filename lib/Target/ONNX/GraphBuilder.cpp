//===- GraphBuilder.cpp - Tensors under import, and ops on them -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

GraphBuilder::GraphBuilder(ModuleOp module, Block *prologue, Block *body)
    : ImplicitLocOpBuilder(module.getLoc(), body, body->end()),
      sizes(prologue, module.getLoc()), symbols(module),
      function(prologue->getParentOp()) {}

//===----------------------------------------------------------------------===//
// Errors and checks
//===----------------------------------------------------------------------===//

void GraphBuilder::setSubject(StringRef name, std::string description) {
  setLoc(NameLoc::get(getStringAttr(name)));
  sizes.setLoc(getLoc());
  subject = std::move(description);
}

std::string GraphBuilder::getMessage(const Twine &text) const {
  return (subject + ": " + text).str();
}

InFlightDiagnostic GraphBuilder::emitError() const {
  return mlir::emitError(UnknownLoc::get(getContext())) << subject << ": ";
}

LogicalResult GraphBuilder::requireAtMost(const Size &lhs, const Size &rhs,
                                          const Twine &purpose) {
  std::string fact =
      lhs.isConstant() && !rhs.isConstant()
          ? sizes.describe(rhs) + " must be at least " + sizes.describe(lhs)
          : sizes.describe(lhs) + " must be at most " + sizes.describe(rhs);
  fact += " " + purpose.str();
  if (failed(sizes.assumeAtMost(lhs, rhs, getMessage(fact))))
    return emitError() << fact;
  return success();
}

FailureOr<Size> GraphBuilder::requireEqual(const Size &lhs, const Size &rhs,
                                           const Twine &purpose) {
  if (lhs == rhs)
    return lhs;
  std::string fact = sizes.describe(lhs) + " must equal " +
                     sizes.describe(rhs) + " " + purpose.str();
  if (failed(sizes.assumeEqual(lhs, rhs, getMessage(fact))))
    return emitError() << fact;
  return sizes.simplify(rhs.isConstant() ? rhs : lhs);
}

FailureOr<Shape> GraphBuilder::broadcastShapes(ArrayRef<Size> lhs,
                                               ArrayRef<Size> rhs) {
  Shape result(lhs.size() < rhs.size() ? rhs : lhs);
  for (auto [size, left, right] : llvm::zip(
           llvm::reverse(result), llvm::reverse(lhs), llvm::reverse(rhs))) {
    if (left == 1 || right == 1 || left == right) {
      size = left == 1 ? right : left;
      continue;
    }
    FailureOr<Size> common =
        requireEqual(left, right,
                     "to broadcast " + sizes.describeShape(lhs) + " with " +
                         sizes.describeShape(rhs));
    if (failed(common))
      return failure();
    size = *common;
  }
  return result;
}

LogicalResult GraphBuilder::requireBroadcastsTo(ArrayRef<Size> from,
                                                ArrayRef<Size> to) {
  std::string shapes =
      sizes.describeShape(from) + " to " + sizes.describeShape(to);
  if (from.size() > to.size())
    return emitError() << "cannot broadcast " << shapes;
  for (auto [size, target] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    if (size != 1 &&
        failed(requireEqual(size, target, "to broadcast " + shapes)))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Known tensors
//===----------------------------------------------------------------------===//

bool asp::canTrackElements(ArrayRef<Size> shape, Type elementType) {
  // Enough for any shape or list of axes, and for the parts of a split.
  constexpr int64_t kMaxElements = 256;
  if (!elementType.isSignlessInteger() || isNarrowCode(elementType))
    return false;
  int64_t count = 1;
  for (int64_t size : getStaticShape(shape))
    if (size < 0 || size > kMaxElements || (count *= size) > kMaxElements)
      return false;
  return true;
}

int64_t asp::getElementValue(const APInt &value) {
  return value.getBitWidth() == 1 ? value.getZExtValue() : value.getSExtValue();
}

static IntegerAttr getWrappedAttr(Type type, int64_t value) {
  return IntegerAttr::get(
      type,
      APInt(64, value, /*isSigned=*/true).trunc(type.getIntOrFloatBitWidth()));
}

static int64_t countElements(ArrayRef<Size> staticShape) {
  return *getProduct(staticShape).getConstant();
}

Tensor GraphBuilder::makeSplat(ArrayRef<Size> shape, Type elementType,
                               TypedAttr value) {
  Tensor tensor{elementType, Shape(shape)};
  tensor.splat = value;
  if (canTrackElements(shape, elementType))
    tensor.elements.emplace(
        countElements(shape),
        getElementValue(cast<IntegerAttr>(value).getValue()));
  return tensor;
}

Tensor GraphBuilder::makeElements(ArrayRef<Size> shape, Type elementType,
                                  std::vector<Size> elements) {
  if (!elements.empty() && llvm::all_equal(elements))
    if (std::optional<int64_t> constant = elements.front().getConstant())
      return makeSplat(shape, elementType,
                       getWrappedAttr(elementType, *constant));
  Tensor tensor{elementType, Shape(shape)};
  tensor.elements = std::move(elements);
  return tensor;
}

Tensor
GraphBuilder::tabulate(ArrayRef<Size> shape, Type elementType,
                       function_ref<Size(ArrayRef<int64_t>)> getElement) {
  std::vector<Size> elements;
  if (int64_t count = countElements(shape)) {
    SmallVector<int64_t> strides = computeStrides(getStaticShape(shape));
    for (int64_t index : llvm::seq(count))
      elements.push_back(getElement(delinearize(index, strides)));
  }
  return makeElements(shape, elementType, std::move(elements));
}

Size GraphBuilder::getElement(const Tensor &tensor,
                              ArrayRef<int64_t> position) {
  // Broadcasts, if the position is in a larger tensor.
  int64_t offset = 0;
  for (auto [size, index] : llvm::zip_equal(
           getStaticShape(tensor.shape), position.take_back(tensor.getRank())))
    offset = offset * size + (size == 1 ? 0 : index);
  return (*tensor.elements)[offset];
}

Tensor GraphBuilder::makeParam(StringRef name, ElementsAttr value,
                               Type elementType) {
  OpBuilder builder(getContext());
  Tensor tensor{elementType, Shape(value.getShapedType().getShape())};
  tensor.param = ParamOp::create(builder, getLoc(), name, value);
  symbols.insert(tensor.param, function->getIterator());
  return tensor;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Value GraphBuilder::createEmpty(ArrayRef<Size> shape, Type elementType) {
  return tensor::EmptyOp::create(*this, sizes.getFoldResults(shape),
                                 getSignless(elementType));
}

Value GraphBuilder::createFilled(ArrayRef<Size> shape, TypedAttr value) {
  Value scalar = arith::ConstantOp::create(*this, value);
  return linalg::FillOp::create(*this, scalar,
                                createEmpty(shape, value.getType()))
      .getResult(0);
}

Value GraphBuilder::castTo(Value value, ArrayRef<Size> shape) {
  Type type = cast<ShapedType>(value.getType()).clone(getStaticShape(shape));
  if (type == value.getType())
    return value;
  return tensor::CastOp::create(*this, type, value);
}

Value GraphBuilder::materializeElements(const Tensor &tensor) {
  const std::vector<Size> &elements = *tensor.elements;
  Type type = tensor.elementType;
  if (llvm::all_of(elements, std::mem_fn(&Size::isConstant))) {
    int64_t stride = getElementBytes(type);
    ElementsAttr blob = createBlob(
        tensor.getType(), "constant", [&](MutableArrayRef<char> bytes) {
          for (auto [index, element] : llvm::enumerate(elements))
            llvm::StoreIntToMemory(
                getWrappedAttr(type, *element.getConstant()).getValue(),
                reinterpret_cast<uint8_t *>(&bytes[index * stride]), stride);
        });
    return getValue(makeParam("asp.constant", blob, type));
  }

  Tensor flat = generate(
      Size(elements.size()), type, {}, [&](ScalarBuilder &b, ValueRange) {
        Type indexType = b.getIndexType();
        Value position = linalg::IndexOp::create(b, 0);
        Value result = sizes.getValue(elements.front());
        for (auto [index, size] : llvm::drop_begin(llvm::enumerate(elements)))
          result = b.select(b.compare(Comparison::Equal, position,
                                      b.constant(position, index), indexType),
                            sizes.getValue(size), result);
        return b.convert(result, indexType, type);
      });
  return getValue(reshape(flat, tensor.shape));
}

Value GraphBuilder::getValue(const Tensor &tensor) {
  // A size may have become static since the value was made.
  if (tensor.value)
    return castTo(tensor.value, tensor.shape);
  if (llvm::is_contained(tensor.shape, 0))
    return createEmpty(tensor.shape, tensor.elementType);
  if (tensor.splat)
    return createFilled(tensor.shape, tensor.splat);
  if (tensor.param) {
    Value &read = reads[tensor.param];
    if (!read)
      read = ReadOp::create(*this, tensor.param);
    return read;
  }

  return materializeElements(tensor);
}

//===----------------------------------------------------------------------===//
// Elementwise ops and reductions
//===----------------------------------------------------------------------===//

/// Whether all elements are the same, so that a payload can take it as a
/// scalar.
static bool isUniform(const Tensor &tensor) {
  return tensor.splat || (tensor.elements && !tensor.elements->empty() &&
                          llvm::all_equal(*tensor.elements));
}

Tensor GraphBuilder::generate(ArrayRef<Size> shape, Type elementType,
                              ArrayRef<MappedTensor> inputs, Payload payload) {
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (const MappedTensor &input : inputs) {
    if (isUniform(input.tensor))
      continue;
    operands.push_back(getValue(input.tensor));
    maps.push_back(input.map);
  }
  Value init = createEmpty(shape, elementType);
  if (llvm::is_contained(shape, 0))
    return {elementType, Shape(shape), init};
  maps.push_back(getMultiDimIdentityMap(shape.size()));

  auto buildBody = [&](OpBuilder &nested, Location loc, ValueRange arguments) {
    ScalarBuilder b(loc, nested);
    auto argument = arguments.begin();
    SmallVector<Value> scalars;
    for (const auto &[tensor, map] : inputs) {
      if (tensor.splat)
        scalars.push_back(b.constant(tensor.splat));
      else if (isUniform(tensor))
        scalars.push_back(b.convert(sizes.getValue(tensor.elements->front()),
                                    b.getIndexType(), tensor.elementType));
      else
        scalars.push_back(*argument++);
    }
    linalg::YieldOp::create(b, payload(b, scalars));
  };
  SmallVector<utils::IteratorType> iterators(shape.size(),
                                             utils::IteratorType::parallel);
  auto generic = linalg::GenericOp::create(*this, init.getType(), operands,
                                           init, maps, iterators, buildBody);
  return {elementType, Shape(shape), generic.getResult(0)};
}

/// Returns null unless the payload folds to a constant and passes its checks.
TypedAttr GraphBuilder::evaluate(Payload payload,
                                 ArrayRef<TypedAttr> operands) {
  OwningOpRef<ModuleOp> scratch = ModuleOp::create(getLoc());
  ScalarBuilder b(getLoc(), scratch->getBodyRegion());
  Value result = payload(b, llvm::map_to_vector(operands, [&](TypedAttr value) {
                           return b.constant(value);
                         }));
  TypedAttr constant;
  if (scratch->getOps<cf::AssertOp>().empty())
    matchPattern(result, m_Constant(&constant));
  return constant;
}

std::optional<Tensor> GraphBuilder::foldElements(ArrayRef<Size> shape,
                                                 Type elementType,
                                                 ArrayRef<Tensor> operands,
                                                 Payload payload,
                                                 SizeRule rule) {
  if (!canTrackElements(shape, elementType) ||
      !llvm::all_of(operands, std::mem_fn(&Tensor::hasElements)))
    return std::nullopt;

  // Keeps a chain of products from growing exponentially.
  constexpr size_t kMaxComplexity = 64;
  bool isKnown = true;
  Tensor result = tabulate(shape, elementType, [&](ArrayRef<int64_t> position) {
    SmallVector<Size> elements;
    SmallVector<TypedAttr> constants;
    for (const Tensor &operand : operands) {
      elements.push_back(getElement(operand, position));
      if (std::optional<int64_t> constant = elements.back().getConstant())
        constants.push_back(getWrappedAttr(operand.elementType, *constant));
    }
    std::optional<Size> element;
    if (constants.size() == operands.size()) {
      if (TypedAttr value = evaluate(payload, constants))
        element = getElementValue(cast<IntegerAttr>(value).getValue());
    } else if (rule && (elementType.isInteger(1) ||
                        elementType.getIntOrFloatBitWidth() >= 32)) {
      // A size might not fit into the narrower integers.
      element = rule(elements);
    }
    isKnown &= element && element->getComplexity() <= kMaxComplexity;
    return element.value_or(0);
  });
  return isKnown ? std::optional(result) : std::nullopt;
}

Tensor GraphBuilder::mapTo(ArrayRef<Size> shape, Type elementType,
                           ArrayRef<Tensor> operands, Payload payload,
                           SizeRule rule) {
  SmallVector<TypedAttr> splats = llvm::map_to_vector(
      operands, [](const Tensor &operand) { return operand.splat; });
  if (!llvm::is_contained(splats, TypedAttr()))
    if (TypedAttr value = evaluate(payload, splats))
      return makeSplat(shape, elementType, value);
  if (std::optional<Tensor> folded =
          foldElements(shape, elementType, operands, payload, rule))
    return *folded;

  SmallVector<MappedTensor, 3> inputs;
  for (const Tensor &operand : operands) {
    SmallVector<AffineExpr> indices;
    for (auto [index, size] : llvm::enumerate(operand.shape)) {
      unsigned loop = shape.size() - operand.getRank() + index;
      indices.push_back(size == 1 && shape[loop] != 1 ? getAffineConstantExpr(0)
                                                      : getAffineDimExpr(loop));
    }
    inputs.push_back(
        {operand, AffineMap::get(shape.size(), 0, indices, getContext())});
  }
  return generate(shape, elementType, inputs, payload);
}

FailureOr<Tensor> GraphBuilder::map(Type elementType, ArrayRef<Tensor> operands,
                                    Payload payload, SizeRule rule) {
  Shape shape;
  for (const Tensor &operand : operands) {
    FailureOr<Shape> joined = broadcastShapes(shape, operand.shape);
    if (failed(joined))
      return failure();
    shape = *joined;
  }
  return mapTo(shape, elementType, operands, payload, rule);
}

Tensor GraphBuilder::convert(const Tensor &input, Type elementType,
                             Narrowing narrowing) {
  if (input.elementType == elementType)
    return input;
  return mapTo(
      input.shape, elementType, input,
      [&](ScalarBuilder &b, ValueRange x) {
        return b.convert(x[0], input.elementType, elementType, narrowing);
      },
      [&](ArrayRef<Size> x) {
        return elementType.isInteger(1) ? std::nullopt : std::optional(x[0]);
      });
}

Tensor GraphBuilder::reduce(const Tensor &input, ArrayRef<int64_t> axes,
                            Type elementType, TypedAttr initial,
                            Payload combine) {
  Shape shape;
  SmallVector<utils::IteratorType> iterators;
  for (auto [axis, size] : llvm::enumerate(input.shape)) {
    bool isReduced = llvm::is_contained(axes, static_cast<int64_t>(axis));
    iterators.push_back(isReduced ? utils::IteratorType::reduction
                                  : utils::IteratorType::parallel);
    if (!isReduced)
      shape.push_back(size);
  }
  if (llvm::is_contained(input.shape, 0))
    return makeSplat(shape, elementType, initial);

  AffineMap identity = getMultiDimIdentityMap(input.getRank());
  SmallVector<int64_t> sortedAxes(axes);
  llvm::sort(sortedAxes);
  Value operand = getValue(input);
  Value init = createFilled(shape, initial);
  auto generic = linalg::GenericOp::create(
      *this, init.getType(), operand, init,
      ArrayRef{identity, identity.dropResults(sortedAxes)}, iterators,
      [&](OpBuilder &nested, Location loc, ValueRange arguments) {
        ScalarBuilder b(loc, nested);
        linalg::YieldOp::create(b, combine(b, arguments));
      });
  return {elementType, shape, generic.getResult(0)};
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

namespace {
/// One side of a reshape, cut into runs of dimensions.
struct Grouping {
  /// Adds the run that ends before dimension `end`.
  void cutAt(int64_t end) {
    groups.push_back(llvm::to_vector<2>(llvm::seq(next, end)));
    products.push_back(getProduct(shape.slice(next, end - next)));
    next = end;
  }

  ArrayRef<Size> shape;
  SmallVector<ReassociationIndices> groups;
  Shape products;
  int64_t next = 0;
};
} // namespace

static bool mayBeEqual(const Size &lhs, const Size &rhs) {
  return lhs == rhs || !lhs.isConstant() || !rhs.isConstant();
}

/// Cuts both sides into as many runs of equal product as can be found.
static void matchGroups(Grouping &from, Grouping &to) {
  int64_t fromRank = from.shape.size(), toRank = to.shape.size();
  if (fromRank == 0 || toRank == 0)
    return;
  for (int64_t i = 1; i < fromRank; ++i) {
    Size product = getProduct(from.shape.take_front(i));
    for (int64_t j = to.next + 1; j < toRank; ++j) {
      if (product == getProduct(to.shape.take_front(j)) &&
          mayBeEqual(getProduct(from.shape.drop_front(i)),
                     getProduct(to.shape.drop_front(j)))) {
        from.cutAt(i);
        to.cutAt(j);
        break;
      }
    }
  }
  from.cutAt(fromRank);
  to.cutAt(toRank);
}

Tensor GraphBuilder::reshape(const Tensor &input, ArrayRef<Size> shape) {
  if (ArrayRef(input.shape) == shape)
    return input;
  if (input.splat)
    return makeSplat(shape, input.elementType, input.splat);
  if (input.elements && canTrackElements(shape, input.elementType))
    return makeElements(shape, input.elementType, *input.elements);

  Tensor result{input.elementType, Shape(shape)};
  if (llvm::is_contained(shape, 0) || llvm::is_contained(input.shape, 0)) {
    result.value = createEmpty(shape, input.elementType);
    return result;
  }

  Grouping from{input.shape}, to{shape};
  matchGroups(from, to);
  Value value = getValue(input);
  if (shape.empty())
    value = castTo(value, Shape(input.getRank(), 1));
  if (from.groups.size() < input.shape.size())
    value = tensor::CollapseShapeOp::create(*this, value, from.groups);
  value = castTo(value, to.products);
  if (to.groups.size() < shape.size()) {
    Tensor expanded = result;
    if (input.shape.empty())
      expanded.shape.assign(shape.size(), 1);
    value = tensor::ExpandShapeOp::create(*this, expanded.getType(), value,
                                          to.groups,
                                          sizes.getFoldResults(expanded.shape));
  }
  result.value = value;
  return result;
}

Tensor GraphBuilder::slice(const Tensor &input, ArrayRef<Size> starts,
                           ArrayRef<Size> shape, ArrayRef<int64_t> steps) {
  Type type = input.elementType;
  if (input.splat)
    return makeSplat(shape, type, input.splat);
  if (input.elements && canTrackElements(shape, type) &&
      llvm::all_of(starts, std::mem_fn(&Size::isConstant)))
    return tabulate(shape, type, [&](ArrayRef<int64_t> position) {
      SmallVector<int64_t> source = getStaticShape(starts);
      for (auto [index, at, step] : llvm::zip_equal(source, position, steps))
        index += at * step;
      return getElement(input, source);
    });
  if (llvm::is_contained(shape, 0) || llvm::is_contained(input.shape, 0))
    return {type, Shape(shape), createEmpty(shape, type)};

  if (llvm::all_of(steps, [](int64_t step) { return step > 0; })) {
    if (ArrayRef(input.shape) == shape)
      return input;
    return {type, Shape(shape),
            tensor::ExtractSliceOp::create(
                *this, getValue(input), sizes.getFoldResults(starts),
                sizes.getFoldResults(shape),
                getAsIndexOpFoldResult(getContext(), steps))};
  }

  Value source = getValue(input);
  return generate(shape, type, {}, [&](ScalarBuilder &b, ValueRange) -> Value {
    SmallVector<Value> indices;
    for (auto [loop, start, step] : llvm::enumerate(starts, steps)) {
      Value offset = b.mul(linalg::IndexOp::create(b, loop).getResult(),
                           sizes.getValue(step));
      indices.push_back(b.add(offset, sizes.getValue(start)));
    }
    return tensor::ExtractOp::create(b, source, indices);
  });
}
