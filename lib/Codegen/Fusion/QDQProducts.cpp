//===- QDQProducts.cpp - Products of dequantised operands -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With codes x and w, zero points u and v, and scales s and t that are constant
// along the sum,
//
//     Σ s (x - u) · t (w - v) = s t (Σ x w - u Σ (w - v) - v Σ x).
//
// The first sum is the integer product, the second is known now, and the third
// is needed only for a weight whose zero points cannot be folded into its
// codes.
//
//===----------------------------------------------------------------------===//

#include "QDQ.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::ScaleLayout;

/// What turns an unsigned byte into a signed one.
static constexpr int kUnsignedOffset = 128;

static bool isUnsignedByte(const Grid &grid) {
  return grid.codeType.isUnsignedInteger(8);
}

static bool isZero(ArrayRef<float> numbers) {
  return llvm::all_of(numbers, [](float number) { return number == 0; });
}

/// Indexes the scales of `op` with the loops of `product`, which reads it
/// through `map`. Null if they change along the sum or come in blocks.
static AffineMap getScaleMap(DequantizeOp op, AffineMap map,
                             MaskedMatmulOp product) {
  Grid grid = op.getGrid();
  SmallVector<AffineExpr> indices;
  for (auto [index, size] :
       llvm::zip_equal(grid.map.compose(map).getResults(),
                       op.getScale().getType().getShape())) {
    if (size != 1 && !product.getResultMap().getResultPosition(index))
      return {};
    indices.push_back(size == 1 ? getAffineConstantExpr(0, op.getContext())
                                : index);
  }
  return AffineMap::get(map.getNumDims(), /*symbolCount=*/0, indices,
                        op.getContext());
}

namespace {
/// A dequantised weight, as numbers.
struct WeightCodes {
  /// Masks the codes and shifts them into the range of a signed type.
  static std::optional<WeightCodes> get(MaskedMatmulOp product,
                                        SymbolTableCollection &symbols);

  /// Subtracts the zero points from the codes, if all then fit a byte.
  void centre();

  DequantizeOp op;
  ParamOp param, mask;
  ScaleLayout layout;
  std::vector<float> codes;
  GridValues grid;
};

class ProductFolder {
public:
  void fold(MaskedMatmulOp product);

private:
  std::optional<std::string> findObstacle(MaskedMatmulOp product,
                                          const WeightCodes &weight);
  void multiplyCodes(MaskedMatmulOp product, WeightCodes &weight);
  void encodeWeight(MaskedMatmulOp product, WeightCodes &weight);
  /// The parameter that takes `value` in place of `weight`.
  ParamOp replace(const WeightCodes &weight, bool isEncoded,
                  function_ref<ElementsAttr(StringRef name)> value);

  ParamTables symbols;
  /// Products that share a weight and a mask go on sharing them.
  DenseMap<std::tuple<Operation *, Operation *, unsigned>, ParamOp>
      replacements;
};
} // namespace

std::optional<WeightCodes> WeightCodes::get(MaskedMatmulOp product,
                                            SymbolTableCollection &symbols) {
  auto op = product.getWeight().getDefiningOp<DequantizeOp>();
  if (!op || getElementBytes(op.getCodeType()) != 1)
    return std::nullopt;
  Grid grid = op.getGrid();
  ParamOp param = getReshapedParam(op.getInput(), symbols);
  ParamOp mask = product.getMask() ? getFrozenParam(product.getMask(), symbols)
                                   : ParamOp();
  std::optional<GridValues> values = GridValues::get(grid, symbols);
  if (!param || !values || (product.getMask() && !mask) ||
      !op.getType().hasStaticShape())
    return std::nullopt;

  WeightCodes weight = {op,
                        param,
                        mask,
                        getScaleLayout(grid.map, op.getType().getShape()),
                        readCodes(param.getValue(), grid.codeType),
                        *values};
  if (mask) {
    SmallVector<char> storage;
    const char *kept = getBytes(mask.getValue(), storage).data();
    weight.layout.forEach([&](int64_t element, int64_t scale) {
      if (!kept[element])
        weight.codes[element] = values->zeroPoints[scale];
    });
  }
  if (grid.isUnsigned()) {
    auto offset = static_cast<float>(grid.getHighestCode() + 1) / 2;
    for (float &number :
         llvm::concat<float>(weight.codes, weight.grid.zeroPoints))
      number -= offset;
  }
  return weight;
}

void WeightCodes::centre() {
  if (isZero(grid.zeroPoints))
    return;
  std::vector<float> centred = codes;
  dequantize(centred, layout, std::vector<float>(grid.scales.size(), 1),
             grid.zeroPoints);
  if (llvm::any_of(centred, [](float code) {
        return code < INT8_MIN || code > INT8_MAX;
      }))
    return;
  codes = std::move(centred);
  llvm::fill(grid.zeroPoints, 0.0f);
}

ParamOp ProductFolder::replace(const WeightCodes &weight, bool isEncoded,
                               function_ref<ElementsAttr(StringRef)> value) {
  ParamOp &param = replacements[{weight.op, weight.mask, isEncoded}];
  if (param)
    return param;
  param = weight.param;
  ElementsAttr replacement = value(param.getSymName());
  if (replacement.getShapedType().getRank() != param.getTensorType().getRank())
    param.removeLayoutAttr();
  symbols.rewrite(param, replacement);
  // Whether it has a pattern can only now be seen.
  if (param.getReason() == kTransformedWeight)
    param.removeReasonAttr();
  return param;
}

//===----------------------------------------------------------------------===//
// Integer products
//===----------------------------------------------------------------------===//

std::optional<std::string>
ProductFolder::findObstacle(MaskedMatmulOp product, const WeightCodes &weight) {
  auto input = product.getInput().getDefiningOp<DequantizeOp>();
  if (!input)
    return "its activations are not quantised";
  if (!product.getEpilogue().empty())
    return "its product already has an epilogue";
  Grid grid = input.getGrid(), weightGrid = DequantizeOp(weight.op).getGrid();
  if (grid.getStorageType() != weightGrid.getStorageType())
    return llvm::formatv("no kernel multiplies {0} by {1}", grid.codeType,
                         weightGrid.codeType);
  if (!getScaleMap(input, product.getInputMap(), product))
    return "the scales of the activations change along the sum";
  if (!getScaleMap(weight.op, product.getWeightMap(), product))
    return "the scales of the weight change along the sum";

  if (!grid.codeType.isInteger()) {
    ElementsAttr zeroPoint = grid.zeroPoint
                                 ? getConstantTensor(grid.zeroPoint, symbols)
                                 : ElementsAttr();
    if (!isZero(weight.grid.zeroPoints) ||
        (grid.zeroPoint && !(zeroPoint && isZero(getFloats(zeroPoint)))))
      return "floating-point codes have a zero point";
    return std::nullopt;
  }

  // The terms may wrap around, so long as their total cannot.
  auto getReach = [](const Grid &grid) {
    return grid.zeroPoint || grid.isUnsigned() ? 255 : 128;
  };
  int64_t largest = int64_t{getReach(grid)} * getReach(weightGrid);
  for (auto [index, size] :
       llvm::zip_equal(product.getWeightMap().getResults(),
                       product.getWeight().getType().getShape()))
    if (!product.getResultMap().getResultPosition(index))
      largest *= size;
  if (largest > INT32_MAX)
    return "the sum is so long that it could overflow 32 bits";
  return std::nullopt;
}

/// The signed codes that `op` dequantises.
static Value getSignedCodes(ImplicitLocOpBuilder &builder, DequantizeOp op) {
  if (!isUnsignedByte(op.getGrid()))
    return op.getInput();
  Access codes = Access::getIdentity(op.getInput());
  Type type = builder.getI8Type();
  return createGeneric(
             builder, codes,
             {createEmptyLike(builder, codes.tensor, type), codes.map},
             [&](ValueRange x) {
               return arith::XOrIOp::create(
                   builder, x[0],
                   arith::ConstantIntOp::create(builder, type,
                                                -kUnsignedOffset));
             })
      .tensor;
}

/// Σ (w - v), for each feature of `product`.
static Access sumWeight(ImplicitLocOpBuilder &builder, MaskedMatmulOp product,
                        const WeightCodes &weight) {
  RankedTensorType type = product.getWeight().getType();
  SmallVector<unsigned> dims;
  SmallVector<int64_t> shape;
  for (auto [dim, index] : llvm::enumerate(product.getWeightMap().getResults()))
    if (product.getResultMap().getResultPosition(index)) {
      dims.push_back(dim);
      shape.push_back(type.getDimSize(dim));
    }
  ScaleLayout features = getScaleLayout(
      builder.getMultiDimIdentityMap(type.getRank()).getSubMap(dims),
      type.getShape());

  std::vector<float> zeroPoints =
      broadcast(weight.grid.zeroPoints, weight.layout);
  std::vector<int32_t> sums(features.getNumScales());
  features.forEach([&](int64_t element, int64_t feature) {
    sums[feature] +=
        static_cast<int32_t>(weight.codes[element] - zeroPoints[element]);
  });
  return {arith::ConstantOp::create(
              builder,
              DenseElementsAttr::get(type.clone(shape, builder.getI32Type()),
                                     ArrayRef(sums))),
          product.getWeightMap().getSubMap(dims)};
}

/// Σ x, for each token of `product`.
static Access sumInput(ImplicitLocOpBuilder &builder, MaskedMatmulOp product) {
  SmallVector<unsigned> dims;
  for (auto [dim, index] : llvm::enumerate(product.getResultMap().getResults()))
    if (product.getInputMap().isFunctionOfDim(
            cast<AffineDimExpr>(index).getPosition()))
      dims.push_back(dim);
  Type type = builder.getI32Type();
  Access result = {product.getInit(), product.getResultMap()};
  Access sums = createFilled(
      builder, createEmpty(builder, result, result.map.getSubMap(dims), type),
      0);

  // An unread operand gives the sizes of a convolution's windows.
  Access weight = {product.getWeight(), product.getWeightMap()};
  AffineMap summed = weight.map.getSubMap(llvm::filter_to_vector(
      llvm::seq(weight.map.getNumResults()), [&](unsigned dim) {
        return !result.map.getResultPosition(weight.map.getResult(dim));
      }));
  return createGeneric(builder,
                       {{product.getInput(), product.getInputMap()},
                        createEmpty(builder, weight, summed, type)},
                       sums, [&](ValueRange x) {
                         return arith::AddIOp::create(
                             builder, x.back(),
                             arith::ExtSIOp::create(builder, type, x[0]));
                       });
}

namespace {
/// The operands of the step that turns sums into real numbers.
struct Terms {
  /// Returns the position of `access` among the payload's arguments.
  size_t add(Access access) {
    accesses.push_back(access);
    return accesses.size() - 1;
  }

  SmallVector<Access> accesses;
  SmallVector<size_t> scales;
  std::optional<size_t> inputZeroPoint, weightSum, weightZeroPoint, inputSum;
};
} // namespace

static Value emitRescaling(ImplicitLocOpBuilder &builder, const Terms &terms,
                           const Grid &inputGrid, ValueRange x) {
  Type i32 = builder.getI32Type();
  Value sum = x.front();
  auto subtractProduct = [&](Value lhs, Value rhs) {
    sum = arith::SubIOp::create(builder, sum,
                                arith::MulIOp::create(builder, lhs, rhs));
  };
  if (terms.weightSum) {
    Value zeroPoint = arith::ConstantIntOp::create(
        builder, i32, isUnsignedByte(inputGrid) ? -kUnsignedOffset : 0);
    if (terms.inputZeroPoint)
      zeroPoint = builder.createOrFold<arith::AddIOp>(
          convertScalarToDtype(builder, builder.getLoc(),
                               x[*terms.inputZeroPoint], i32,
                               inputGrid.isUnsigned()),
          zeroPoint);
    subtractProduct(zeroPoint, x[*terms.weightSum]);
  }
  if (terms.inputSum)
    subtractProduct(x[*terms.weightZeroPoint], x[*terms.inputSum]);

  Type type = x.back().getType();
  Scalar real = Scalar(builder, sum).to(getWideType(type));
  for (size_t scale : terms.scales)
    real = real * Scalar(builder, x[scale]).to(real.getType());
  return real.to(type);
}

void ProductFolder::multiplyCodes(MaskedMatmulOp product, WeightCodes &weight) {
  auto input = product.getInput().getDefiningOp<DequantizeOp>();
  Grid grid = input.getGrid();
  weight.centre();
  ParamOp param = replace(weight, /*isEncoded=*/false, [&](StringRef name) {
    return createNumberBlob(weight.op.getInput().getType(), name, weight.codes);
  });
  if (!param.getQuantization())
    param.setQuantization(grid.codeType.isInteger() ? "int8, as imported"
                                                    : "fp8, as imported");

  ImplicitLocOpBuilder builder(product.getLoc(), product);
  Type sumType = grid.codeType.isInteger() ? Type(builder.getI32Type())
                                           : builder.getF32Type();
  Value codes = getSignedCodes(builder, input);
  auto sums = MaskedMatmulOp::create(
      builder, codes, ReadOp::create(builder, param),
      createEmptyLike(builder, product.getInit(), sumType),
      {product.getInputMap(), product.getWeightMap(), product.getResultMap()});
  sums->setDiscardableAttrs(product->getDiscardableAttrDictionary());
  sums.setGroupDimAttr(product.getGroupDimAttr());

  Terms terms;
  terms.add({sums, product.getResultMap()});
  AffineMap inputScales = getScaleMap(input, product.getInputMap(), product);
  AffineMap weightScales =
      getScaleMap(weight.op, product.getWeightMap(), product);
  for (Access scale : {Access{grid.scale, inputScales},
                       Access{weight.op.getScale(), weightScales}}) {
    ElementsAttr known = getConstantTensor(scale.tensor, symbols);
    if (!known ||
        !llvm::all_of(getFloats(known), [](float x) { return x == 1; }))
      terms.scales.push_back(terms.add(scale));
  }

  ElementsAttr known = grid.zeroPoint
                           ? getConstantTensor(grid.zeroPoint, symbols)
                           : ElementsAttr();
  bool isCentred = !grid.zeroPoint && !isUnsignedByte(grid);
  if (known)
    isCentred = llvm::all_of(readCodes(known, grid.codeType), [&](float x) {
      return x == (isUnsignedByte(grid) ? kUnsignedOffset : 0.0f);
    });
  if (!isCentred) {
    terms.weightSum = terms.add(sumWeight(builder, product, weight));
    if (grid.zeroPoint)
      terms.inputZeroPoint = terms.add({grid.zeroPoint, inputScales});
  }

  if (isZero(weight.grid.zeroPoints)) {
    sums.setPatternAttr(product.getPattern());
  } else {
    ElementsAttr zeroPoints =
        createNumberBlob(weight.op.getScale().getType().clone(sumType),
                         "zero_points", weight.grid.zeroPoints);
    terms.weightZeroPoint = terms.add(
        {arith::ConstantOp::create(builder, cast<TypedAttr>(zeroPoints)),
         weightScales});
    terms.inputSum = terms.add(sumInput(builder, sums));
    Weight{param}.recordDense(
        "its codes less their zero points do not fit a byte");
  }

  Access real = createGeneric(
      builder, terms.accesses, {product.getInit(), product.getResultMap()},
      [&](ValueRange x) { return emitRescaling(builder, terms, grid, x); });
  IRRewriter(builder).replaceOp(product, real.tensor);
}

//===----------------------------------------------------------------------===//
// Encoded weights
//===----------------------------------------------------------------------===//

void ProductFolder::encodeWeight(MaskedMatmulOp product, WeightCodes &weight) {
  Grid grid = weight.op.getGrid();
  RankedTensorType type = weight.op.getType();
  SmallVector<unsigned> reduction = product.classifyLoops().reduction;
  if (!grid.codeType.isInteger() || reduction.size() != 1 ||
      type.getElementType().isF64() || type.getNumElements() == 0)
    return;
  unsigned dim = *product.getWeightMap().getResultPosition(
      getAffineDimExpr(reduction.front(), product.getContext()));

  // The encoding has a scale for each group of each row, however few differ.
  ScaleLayout groups = weight.layout;
  ScaleLayout::Dim &along = groups.dims[dim];
  int64_t groupSize = along.stride == 0 ? along.size : along.blockSize;
  along = {llvm::divideCeilSigned(along.size, groupSize), along.stride};
  auto shape = llvm::map_to_vector(
      groups.dims, [](ScaleLayout::Dim each) { return each.size; });

  ImplicitLocOpBuilder builder(product.getLoc(), product);
  ParamOp param = replace(weight, /*isEncoded=*/true, [&](StringRef name) {
    auto createComponent = [&](ArrayRef<float> numbers, Type element) {
      return createNumberBlob(type.clone(shape, element), name,
                              broadcast(numbers, groups));
    };
    return GroupQuantizedAttr::get(
        builder.getContext(), type, grid.codeType.getIntOrFloatBitWidth(), dim,
        groupSize,
        createNumberBlob(weight.op.getInput().getType(), name, weight.codes),
        createComponent(weight.grid.scales, builder.getF32Type()),
        isZero(weight.grid.zeroPoints)
            ? ElementsAttr()
            : createComponent(weight.grid.zeroPoints, builder.getI8Type()));
  });
  param.setQuantization(cast<WeightEncodingAttr>(param.getValue()).describe());
  product.setMask({});
  product.getWeightMutable().assign(ReadOp::create(builder, param));
}

void ProductFolder::fold(MaskedMatmulOp product) {
  auto input = product.getInput().getDefiningOp<DequantizeOp>();
  std::optional<WeightCodes> weight = WeightCodes::get(product, symbols);
  if (!weight) {
    for (Value factor : {product.getInput(), product.getWeight()})
      if (auto op = factor.getDefiningOp<DequantizeOp>())
        op.setReason("its product has no constant weight of at most 8 bits");
    return;
  }
  std::optional<std::string> obstacle = findObstacle(product, *weight);
  if (!obstacle)
    return multiplyCodes(product, *weight);
  if (input)
    input.setReason(*obstacle);
  weight->param.setQuantization("stored as floats: " + *obstacle);
  encodeWeight(product, *weight);
}

void asp::foldQDQProducts(Operation *root) {
  // Folding one product may erase reads elsewhere, which a walk cannot survive.
  SmallVector<MaskedMatmulOp> products;
  root->walk([&](MaskedMatmulOp product) { products.push_back(product); });
  ProductFolder folder;
  for (MaskedMatmulOp product : products)
    folder.fold(product);
}
