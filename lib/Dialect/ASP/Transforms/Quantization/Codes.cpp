//===- Codes.cpp - Codes at compile time and in payloads ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// At compile time
//===----------------------------------------------------------------------===//

ElementsAttr asp::getConstantTensor(Value tensor,
                                    SymbolTableCollection &symbols) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!type.hasStaticShape() || type.getEncoding())
    return {};
  if (ParamOp param = getFrozenParam(tensor, symbols))
    return param.getValue();
  Operation *producer = tensor.getDefiningOp();
  if (isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
          producer)) {
    ElementsAttr source = getConstantTensor(producer->getOperand(0), symbols);
    return source && !isa<WeightEncodingAttr>(source)
               ? reshapeBlob(source, type)
               : ElementsAttr();
  }

  TypedAttr value;
  auto fill = tensor.getDefiningOp<linalg::FillOp>();
  if (!matchPattern(fill ? fill.getInputs().front() : tensor,
                    m_Constant(&value)))
    return {};
  if (fill && value.getType() == type.getElementType())
    return DenseElementsAttr::get(type, value);
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (resource && std::ssize(resource.getData()) == getStorageBytes(type))
    return resource;
  return dyn_cast<DenseIntOrFPElementsAttr>(value);
}

template <typename T>
static std::vector<float> readIntegers(ArrayRef<char> bytes) {
  std::vector<T> integers(bytes.size() / sizeof(T));
  llvm::copy(bytes, reinterpret_cast<char *>(integers.data()));
  return {integers.begin(), integers.end()};
}

std::vector<float> asp::readCodes(ElementsAttr codes, Type codeType) {
  if (!codeType.isInteger())
    return getFloats(codes);
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(codes, storage);
  bool isUnsigned = codeType.isUnsignedInteger();
  switch (getElementBytes(codeType)) {
  case 1:
    return isUnsigned ? readIntegers<uint8_t>(bytes)
                      : readIntegers<int8_t>(bytes);
  case 2:
    return isUnsigned ? readIntegers<uint16_t>(bytes)
                      : readIntegers<int16_t>(bytes);
  default:
    return readIntegers<int32_t>(bytes);
  }
}

ElementsAttr asp::createNumberBlob(RankedTensorType type, StringRef name,
                                   ArrayRef<float> numbers) {
  if (!type.getElementType().isInteger())
    return createFloatBlob(type, name, numbers);
  int64_t stride = getElementBytes(type.getElementType());
  return createBlob(type, name, [&](MutableArrayRef<char> bytes) {
    char *next = bytes.data();
    for (float number : numbers)
      for (int64_t byte = 0; byte < stride; ++byte)
        *next++ =
            static_cast<char>(static_cast<int64_t>(number) >> byte * CHAR_BIT);
  });
}

sparse_opt::CodeRange asp::getCodeRange(const Grid &grid) {
  return {static_cast<float>(grid.getLowestCode()),
          static_cast<float>(grid.getHighestCode()),
          /*isFloat8=*/!grid.codeType.isInteger()};
}

sparse_opt::ScaleLayout asp::getScaleLayout(AffineMap map,
                                            ArrayRef<int64_t> shape) {
  sparse_opt::ScaleLayout layout;
  for (int64_t size : shape)
    layout.dims.push_back({size});
  int64_t stride = 1;
  for (AffineExpr index : llvm::reverse(map.getResults())) {
    auto [dim, blockSize] = Grid::getBlocks(index);
    layout.dims[dim] = {shape[dim], stride, blockSize};
    stride *= llvm::divideCeilSigned(shape[dim], blockSize);
  }
  return layout;
}

std::optional<GridValues> GridValues::get(const Grid &grid,
                                          SymbolTableCollection &symbols) {
  ElementsAttr scales = getConstantTensor(grid.scale, symbols);
  ElementsAttr zeroPoints = grid.zeroPoint
                                ? getConstantTensor(grid.zeroPoint, symbols)
                                : ElementsAttr();
  if (!scales || (grid.zeroPoint && !zeroPoints))
    return std::nullopt;
  return GridValues{getFloats(scales),
                    zeroPoints ? readCodes(zeroPoints, grid.codeType)
                               : std::vector<float>(scales.getNumElements())};
}

bool GridValues::hasPositiveScales() const {
  return llvm::all_of(
      scales, [](float scale) { return std::isnormal(scale) && scale > 0; });
}

/// `pending` all quantise one parameter, or all none.
static void foldGroup(SmallVector<QuantizeOp> pending, ParamTables &symbols) {
  while (!pending.empty()) {
    QuantizeOp op = pending.pop_back_val();
    Grid grid = op.getGrid();
    ElementsAttr input = getConstantTensor(op.getInput(), symbols);
    std::optional<GridValues> values = GridValues::get(grid, symbols);
    if (!input || !values || input.getElementType().isF64())
      continue;
    std::vector<float> numbers = getFloats(input);
    quantize(numbers, getScaleLayout(grid.map, op.getType().getShape()),
             values->scales, values->zeroPoints, getCodeRange(grid));
    ParamOp param = getFrozenParam(op.getInput(), symbols);
    ElementsAttr codes = createNumberBlob(
        op.getType(), param ? param.getSymName() : "codes", numbers);
    if (!param) {
      IRRewriter(op).replaceOpWithNewOp<arith::ConstantOp>(
          op, cast<TypedAttr>(codes));
      continue;
    }

    // Equal quantisers of the parameter share the codes.
    SmallVector<QuantizeOp> equal = {op};
    llvm::erase_if(pending, [&](QuantizeOp other) {
      if (other->getAttrDictionary() != op->getAttrDictionary() ||
          GridValues::get(other.getGrid(), symbols) != values)
        return false;
      equal.push_back(other);
      return true;
    });
    symbols.rewrite(param, codes,
                    llvm::map_to_vector(equal, [](QuantizeOp each) {
                      return &each.getInputMutable();
                    }));
    for (QuantizeOp each : equal)
      IRRewriter(each).replaceOp(each, each->getOperand(0));
  }
}

void asp::foldConstantQuantizers(ArrayRef<QuantizeOp> ops) {
  ParamTables symbols;
  llvm::MapVector<ParamOp, SmallVector<QuantizeOp>> byInput;
  for (QuantizeOp op : ops)
    byInput[getFrozenParam(op.getInput(), symbols)].push_back(op);
  for (SmallVector<QuantizeOp> &group : llvm::make_second_range(byInput))
    foldGroup(std::move(group), symbols);
}

ParamOp asp::declareParam(ParamOp neighbour, const Twine &name,
                          ElementsAttr value, SymbolTableCollection &symbols) {
  OpBuilder detached(neighbour.getContext());
  auto param = ParamOp::create(detached, neighbour.getLoc(), name.str(), value);
  symbols.getSymbolTable(neighbour->getParentOp())
      .insert(param, std::next(neighbour->getIterator()));
  return param;
}

void asp::eraseUnused(Operation *root, function_ref<bool(ParamOp)> params) {
  IRRewriter rewriter(root->getContext());
  DenseSet<StringRef> used;
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (succeeded(eraseIfUnused(rewriter, op)))
      return;
    if (auto read = dyn_cast<ReadOp>(op))
      used.insert(read.getParam());
    else if (auto assign = dyn_cast<AssignOp>(op))
      used.insert(assign.getParam());
  });
  root->walk([&](ParamOp param) {
    if (!used.contains(param.getSymName()) && params(param))
      param.erase();
  });
}

//===----------------------------------------------------------------------===//
// In payloads
//===----------------------------------------------------------------------===//

GridPoint::GridPoint(ImplicitLocOpBuilder &builder, Type codeType, Value scale,
                     Value zeroPoint)
    : builder(builder), codeType(codeType),
      scale(Scalar(builder, scale).to(getWideType(scale.getType()))) {
  if (zeroPoint)
    this->zeroPoint = read(zeroPoint);
}

Scalar GridPoint::read(Value code) const {
  return {builder,
          convertScalarToDtype(builder, builder.getLoc(), code, scale.getType(),
                               codeType.isUnsignedInteger())};
}

Scalar GridPoint::round(Value real) const {
  Scalar code = Scalar(builder, real).to(scale.getType()) / scale;
  if (codeType.isInteger())
    code = code.apply<math::RoundEvenOp>();
  return zeroPoint ? code + *zeroPoint : code;
}

Scalar GridPoint::dequantize(Scalar code) const {
  return (zeroPoint ? code - *zeroPoint : code) * scale;
}

Value asp::mapOnGrid(
    ImplicitLocOpBuilder &builder, ValueRange inputs, const Grid &grid,
    Type type, function_ref<Value(ValueRange, const GridPoint &)> payload) {
  auto accesses = llvm::map_to_vector(inputs, Access::getIdentity);
  for (Value tensor : {grid.scale, grid.zeroPoint})
    if (tensor)
      accesses.push_back({tensor, grid.map});
  Value init = createEmptyLike(builder, inputs.front(), type);
  return createGeneric(builder, accesses, Access::getIdentity(init),
                       [&](ValueRange elements) {
                         ValueRange rest = elements.drop_front(inputs.size());
                         return payload(elements.take_front(inputs.size()),
                                        {builder, grid.codeType, rest[0],
                                         grid.zeroPoint ? rest[1] : Value()});
                       })
      .tensor;
}
