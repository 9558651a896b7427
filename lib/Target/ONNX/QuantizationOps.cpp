//===- QuantizationOps.cpp - Quantised operators --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every operator on codes becomes its floating-point form between quantisers,
// so that `--asp-fold-qdq` is the one way to integer products.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "ModelFile.h"
#include "Node.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//

namespace {
/// The inputs and attributes that say what the codes of a tensor mean.
struct Scaling {
  Tensor scale;
  /// Has no element type if it is left out.
  Tensor zeroPoint;
  int64_t axis = 0, blockSize = 0;
};
} // namespace

static Tensor getInput(const Node &node, size_t index) {
  return node.hasInput(index) ? node[index] : Tensor();
}

/// The scale at input `index`, and the zero point after it.
static Scaling getScaling(const Node &node, size_t index, int64_t axis = 0) {
  return {getInput(node, index), getInput(node, index + 1), axis};
}

/// Also gives the scale and the zero point the shape that the grid's map
/// indexes.
static FailureOr<Grid> makeGrid(Node &node, GraphBuilder &builder,
                                ArrayRef<Size> shape, Type codeType,
                                Scaling &scaling) {
  auto &[scale, zeroPoint, givenAxis, blockSize] = scaling;
  if (!isa_and_present<Float16Type, BFloat16Type, Float32Type, Float64Type>(
          scale.elementType))
    return builder.emitError() << "needs a floating-point scale";
  if (zeroPoint.elementType && zeroPoint.elementType != codeType)
    return builder.emitError()
           << "has codes of type " << codeType << ", but a zero point of type "
           << zeroPoint.elementType;
  if (blockSize < 0)
    return builder.emitError() << "'block_size' cannot be negative";

  AffineMap each = builder.getMultiDimIdentityMap(shape.size());
  Grid grid = {codeType};
  grid.map = each.getSubMap({});
  Shape expected;
  if (getProduct(scale.shape) != 1) {
    FailureOr<int64_t> axis = node.normalizeAxis(givenAxis, std::ssize(shape));
    if (failed(axis))
      return failure();
    AffineExpr dim = each.getResult(*axis);
    grid.map = each.getSubMap(*axis);
    expected = {shape[*axis]};
    if (blockSize > 0) {
      grid.map = each.replace(dim, dim.floorDiv(blockSize), shape.size(), 0);
      expected.assign(shape);
      expected[*axis] = builder.sizes.countSteps(0, shape[*axis], blockSize);
    }
  }

  for (auto [tensor, value] : {std::pair(&scale, &grid.scale),
                               std::pair(&zeroPoint, &grid.zeroPoint)}) {
    if (!tensor->elementType)
      continue;
    std::string purpose = "for scales and zero points of shape " +
                          builder.sizes.describeShape(expected);
    if (getProduct(tensor->shape) == 1 && (tensor->splat || expected.empty()))
      *tensor = tensor->splat ? builder.makeSplat(expected, tensor->elementType,
                                                  tensor->splat)
                              : builder.reshape(*tensor, {});
    if (tensor->shape.size() != expected.size())
      return builder.emitError()
             << "got " << tensor->getType() << " " << purpose;
    for (auto [size, wanted] : llvm::zip_equal(tensor->shape, expected))
      if (failed(builder.requireEqual(size, wanted, purpose)))
        return failure();
    *value = builder.getValue(*tensor);
  }
  return grid;
}

static bool isCodeType(Type type) {
  return isNarrowCode(type) || type.isInteger(8) || type.isInteger(16);
}

/// Whether `asp.quantize` and `asp.dequantize` take codes of this type. No
/// kernel multiplies the others, so arithmetic does for them.
static bool hasQuantizers(Type codeType) {
  return !codeType.isFloat() || isa<Float8E4M3FNType>(codeType);
}

/// Maps each element, its scale and its zero point, all in at least `f32`.
static Tensor applyScaling(GraphBuilder &builder, const Tensor &input,
                           const Scaling &scaling, AffineMap map, Type type,
                           Payload payload, Narrowing narrowing = {}) {
  Type wide = getAccumulatorType(scaling.scale.elementType);
  SmallVector<MappedTensor, 3> operands = {
      {input, builder.getMultiDimIdentityMap(input.getRank())},
      {scaling.scale, map},
      {scaling.zeroPoint.elementType
           ? scaling.zeroPoint
           : builder.makeSplat({}, wide, builder.getZeroAttr(wide)),
       map}};
  return builder.generate(
      input.shape, type, operands, [&](ScalarBuilder &b, ValueRange elements) {
        SmallVector<Value> x;
        for (auto [element, operand] : llvm::zip_equal(elements, operands))
          x.push_back(b.convert(element, operand.tensor.elementType, wide));
        return b.convert(payload(b, x), wide, type, narrowing);
      });
}

static FailureOr<Tensor> dequantize(Node &node, GraphBuilder &builder,
                                    const Tensor &codes, Scaling scaling) {
  if (!codes.elementType)
    return builder.emitError() << "an input is missing";
  if (!isCodeType(codes.elementType) &&
      !codes.elementType.isSignlessInteger(32))
    return builder.emitError() << "cannot dequantise " << codes.elementType;
  FailureOr<Grid> grid =
      makeGrid(node, builder, codes.shape, codes.elementType, scaling);
  if (failed(grid))
    return failure();
  if (!hasQuantizers(codes.elementType))
    return applyScaling(builder, codes, scaling, grid->map,
                        scaling.scale.elementType,
                        [](ScalarBuilder &b, ValueRange x) {
                          return b.mul(b.sub(x[0], x[2]), x[1]);
                        });
  return Tensor{scaling.scale.elementType, codes.shape,
                DequantizeOp::create(builder, builder.getValue(codes), *grid)};
}

/// `codeType` is used if there is no zero point to give the type.
static FailureOr<Tensor> quantize(Node &node, GraphBuilder &builder,
                                  const Tensor &reals, Scaling scaling,
                                  Type codeType, bool saturates = true) {
  if (scaling.zeroPoint.elementType)
    codeType = scaling.zeroPoint.elementType;
  if (!isCodeType(codeType))
    return builder.emitError() << "cannot quantise to " << codeType;
  FailureOr<Grid> grid =
      makeGrid(node, builder, reals.shape, codeType, scaling);
  if (failed(grid))
    return failure();
  if (!hasQuantizers(codeType) || (codeType.isFloat() && !saturates))
    return applyScaling(builder, reals, scaling, grid->map, codeType,
                        [](ScalarBuilder &b, ValueRange x) {
                          return b.add(b.div(x[0], x[1]), x[2]);
                        },
                        {saturates});
  Value input =
      builder.getValue(builder.convert(reals, scaling.scale.elementType));
  return Tensor{codeType, reals.shape,
                QuantizeOp::create(builder, input, *grid)};
}

//===----------------------------------------------------------------------===//
// Quantisers
//===----------------------------------------------------------------------===//

static Scaling readScaling(Node &node, GraphBuilder &builder) {
  Scaling scaling = getScaling(node, 1, node.getInt("axis").value_or(1));
  scaling.blockSize = node.getInt("block_size").value_or(0);
  if (isa<Float8E8M0FNUType>(scaling.scale.elementType))
    scaling.scale = builder.convert(scaling.scale, builder.getF32Type());
  return scaling;
}

static LogicalResult importQuantizeLinear(Node &node, GraphBuilder &builder) {
  if (isNarrowCode(node[0].elementType))
    return builder.emitError() << "cannot quantise " << node[0].elementType;
  FailureOr<Type> type = builder.getIntegerType(8, /*isSigned=*/false);
  if (int64_t dataType = node.getInt("output_dtype").value_or(0))
    type = node.getElementType(dataType);
  if (failed(type))
    return failure();
  // The division is never less precise than f32.
  node.getInt("precision");
  return node.setOutput(quantize(node, builder, node[0],
                                 readScaling(node, builder), *type,
                                 node.getInt("saturate").value_or(1)));
}

static LogicalResult importDequantizeLinear(Node &node, GraphBuilder &builder) {
  Scaling scaling = readScaling(node, builder);
  if (int64_t dataType = node.getInt("output_dtype").value_or(0)) {
    FailureOr<Type> type = node.getElementType(dataType);
    if (failed(type) || isNarrowCode(scaling.scale.elementType))
      return builder.emitError() << "cannot give that 'output_dtype'";
    scaling.scale = builder.convert(scaling.scale, *type);
  }
  return node.setOutput(dequantize(node, builder, node[0], scaling));
}

/// The most extreme of zero and the elements of `input`.
template <typename OpTy>
static Tensor reduceAll(GraphBuilder &builder, Tensor input) {
  // The last axis goes last, so that most of the work is on whole vectors.
  Type type = input.elementType;
  for (int64_t count : {input.getRank() - 1, int64_t{1}})
    if (count > 0 && input.getRank() > 0)
      input = builder.reduce(input, llvm::to_vector(llvm::seq(count)), type,
                             builder.getZeroAttr(type),
                             [](ScalarBuilder &b, ValueRange x) {
                               return b.createOrFold<OpTy>(x[0], x[1]);
                             });
  return input;
}

static LogicalResult importDynamicQuantizeLinear(Node &node,
                                                 GraphBuilder &builder) {
  constexpr double kHighestCode = 255;
  Type type = node[0].elementType;
  Type codeType = builder.getIntegerType(8, /*isSigned=*/false);
  Tensor input =
      node[0].getRank() == 0 ? builder.reshape(node[0], Size(1)) : node[0];
  Tensor min = reduceAll<arith::MinimumFOp>(builder, input);
  Tensor max = reduceAll<arith::MaximumFOp>(builder, input);
  Tensor scale =
      builder.mapTo({}, type, {min, max}, [&](ScalarBuilder &b, ValueRange x) {
        Value range =
            b.select(b.compare(Comparison::Equal, x[0], x[1], type),
                     b.constant(x[0], kHighestCode), b.sub(x[1], x[0]));
        return b.div(range, b.constant(range, kHighestCode));
      });
  Tensor zeroPoint = builder.mapTo(
      {}, codeType, {min, scale}, [&](ScalarBuilder &b, ValueRange x) {
        Value code = b.sub(b.constant(x[0], 0), b.div(x[0], x[1]));
        code = b.min(code, b.constant(code, kHighestCode), type);
        return b.convert(b.createOrFold<math::RoundEvenOp>(code), type,
                         codeType);
      });
  return success(succeeded(node.setOutput(quantize(
                     node, builder, node[0], {scale, zeroPoint}, codeType))) &&
                 succeeded(node.setOutput(scale, 1)) &&
                 succeeded(node.setOutput(zeroPoint, 2)));
}

//===----------------------------------------------------------------------===//
// Operators on codes
//===----------------------------------------------------------------------===//

/// Imports `node` as the operator `name` on other inputs.
static FailureOr<Tensor> importAs(StringRef name, Node &node,
                                  GraphBuilder &builder,
                                  ArrayRef<FailureOr<Tensor>> inputs) {
  std::vector<Tensor> tensors;
  for (const FailureOr<Tensor> &input : inputs) {
    if (failed(input))
      return failure();
    tensors.push_back(*input);
  }
  Node inner = node.withInputs(std::move(tensors));
  if (failed(importOp(getOpTable().at(name), inner, builder)))
    return failure();
  return inner.getOutputs().front();
}

/// Dequantises input `index` with the scale and zero point after it.
static FailureOr<Tensor> dequantizeInput(Node &node, GraphBuilder &builder,
                                         size_t index, int64_t axis = 0) {
  return dequantize(node, builder, getInput(node, index),
                    getScaling(node, index + 1, axis));
}

/// Quantises `result` with the scale at input `index`, by default to the type
/// of input `like`.
static LogicalResult setCodes(Node &node, GraphBuilder &builder,
                              FailureOr<Tensor> result, size_t index,
                              size_t like = 0) {
  if (failed(result))
    return failure();
  return node.setOutput(quantize(
      node, builder, *result, getScaling(node, index), node[like].elementType));
}

/// The real value of a bias whose scale is the product of those of the inputs 0
/// and 3.
static FailureOr<Tensor> scaleBias(Node &node, GraphBuilder &builder,
                                   size_t index) {
  if (!node.hasInput(index))
    return Tensor();
  Type type = node[1].elementType;
  if (!node[index].elementType.isSignlessInteger(32) || !type.isFloat() ||
      node[4].elementType != type)
    return builder.emitError()
           << "needs a bias of int32, and scales of one type";
  return builder.map(type, {node[index], node[1], node[4]},
                     [&](ScalarBuilder &b, ValueRange x) {
                       return b.mul(b.convert(x[0], x[0].getType(), type),
                                    b.mul(x[1], x[2]));
                     });
}

static LogicalResult importQLinearMatMul(Node &node, GraphBuilder &builder) {
  return setCodes(node, builder,
                  importAs("MatMul", node, builder,
                           {dequantizeInput(node, builder, 0, /*axis=*/-2),
                            dequantizeInput(node, builder, 3, /*axis=*/-1)}),
                  6);
}

static LogicalResult importQLinearConv(Node &node, GraphBuilder &builder) {
  return setCodes(node, builder,
                  importAs("Conv", node, builder,
                           {dequantizeInput(node, builder, 0),
                            dequantizeInput(node, builder, 3),
                            scaleBias(node, builder, 8)}),
                  6);
}

/// Sums of codes are exact in f64, with a scale of one.
static LogicalResult importIntegerProduct(StringRef name, Node &node,
                                          GraphBuilder &builder,
                                          std::array<int64_t, 2> axes) {
  Type type = builder.getF64Type();
  SmallVector<FailureOr<Tensor>, 2> factors;
  for (auto [index, axis] : llvm::enumerate(axes)) {
    Tensor zeroPoint = getInput(node, index + 2);
    Tensor one =
        builder.makeSplat(zeroPoint.shape, type, builder.getOneAttr(type));
    factors.push_back(
        dequantize(node, builder, node[index], {one, zeroPoint, axis}));
  }
  FailureOr<Tensor> sums = importAs(name, node, builder, factors);
  if (failed(sums))
    return failure();
  Type i32 = builder.getI32Type();
  return node.setOutput(builder.mapTo(
      sums->shape, i32, *sums, [&](ScalarBuilder &b, ValueRange x) {
        return b.createOrFold<arith::FPToSIOp>(i32, x[0]);
      }));
}

static LogicalResult importMatMulInteger(Node &node, GraphBuilder &builder) {
  return importIntegerProduct("MatMul", node, builder, {-2, -1});
}

static LogicalResult importConvInteger(Node &node, GraphBuilder &builder) {
  return importIntegerProduct("Conv", node, builder, {0, 0});
}

//===----------------------------------------------------------------------===//
// ONNX Runtime's own operators
//===----------------------------------------------------------------------===//

/// `QLinearAdd` and the like: each input is followed by its scale and zero
/// point, and those of the result come last.
template <size_t NumOperands>
static LogicalResult importQLinear(Node &node, GraphBuilder &builder) {
  if (node.getInt("channels_last").value_or(0))
    return builder.emitError() << "'channels_last' must be 0";
  SmallVector<FailureOr<Tensor>, 2> inputs;
  for (size_t operand : llvm::seq(NumOperands))
    inputs.push_back(dequantizeInput(node, builder, 3 * operand));
  StringRef name = node.getOpType().drop_front(StringRef("QLinear").size());
  return setCodes(node, builder, importAs(name, node, builder, inputs),
                  3 * NumOperands);
}

static LogicalResult importQLinearSoftmax(Node &node, GraphBuilder &builder) {
  node.setOpset(node.getInt("opset").value_or(node.getOpset()));
  return importQLinear<1>(node, builder);
}

static LogicalResult importQLinearConcat(Node &node, GraphBuilder &builder) {
  SmallVector<FailureOr<Tensor>, 2> inputs;
  for (size_t index = 2; index < node.getInputs().size(); index += 3)
    inputs.push_back(dequantizeInput(node, builder, index));
  return setCodes(node, builder, importAs("Concat", node, builder, inputs), 0,
                  /*like=*/2);
}

static LogicalResult importQLinearWhere(Node &node, GraphBuilder &builder) {
  return setCodes(node, builder,
                  importAs("Where", node, builder,
                           {node[0], dequantizeInput(node, builder, 1),
                            dequantizeInput(node, builder, 4)}),
                  7, /*like=*/1);
}

static LogicalResult importQGemm(Node &node, GraphBuilder &builder) {
  // Unlike in Gemm, alpha scales the bias too.
  float alpha = node.getFloat("alpha").value_or(1);
  FailureOr<Tensor> bias = scaleBias(node, builder, 6);
  if (succeeded(bias) && bias->elementType && alpha != 1)
    bias = builder.mapTo(bias->shape, bias->elementType, *bias,
                         [&](ScalarBuilder &b, ValueRange x) {
                           return b.mul(x[0], b.constant(x[0], alpha));
                         });
  int64_t featureAxis = node.getInt("transB").value_or(0) ? 0 : 1;
  FailureOr<Tensor> result =
      importAs("Gemm", node, builder,
               {dequantizeInput(node, builder, 0),
                dequantizeInput(node, builder, 3, featureAxis), bias});
  return node.hasInput(7) ? setCodes(node, builder, result, 7)
                          : node.setOutput(result);
}

/// Unpacks `rows` rows of unsigned `bits`-bit numbers, low bits first, and
/// gives the first `columns` of each as signed codes.
static ElementsAttr unpackCodes(ParamOp packed, int64_t rows, int64_t columns,
                                int64_t bits) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(packed.getValue(), storage);
  int64_t rowBytes = std::ssize(bytes) / rows;
  auto type = RankedTensorType::get({rows, columns},
                                    IntegerType::get(packed.getContext(), 8));
  return createBlob(
      type, packed.getSymName(), [&](MutableArrayRef<char> codes) {
        char *next = codes.data();
        for (int64_t row = 0; row < rows; ++row) {
          const char *source = &bytes[row * rowBytes];
          for (int64_t bit = 0; bit < columns * bits; bit += bits) {
            int byte = static_cast<uint8_t>(source[bit / CHAR_BIT]);
            *next++ =
                static_cast<char>((byte >> bit % CHAR_BIT & ((1 << bits) - 1)) -
                                  (1 << (bits - 1)));
          }
        }
      });
}

static LogicalResult importMatMulNBits(Node &node, GraphBuilder &builder) {
  int64_t depth = node.getInt("K").value_or(0),
          features = node.getInt("N").value_or(0);
  int64_t bits = node.getInt("bits").value_or(4),
          groupSize = node.getInt("block_size").value_or(0);
  if (depth < 1 || features < 1 || groupSize < 1 || groupSize % CHAR_BIT != 0 ||
      !isAddressable({depth, features}) ||
      !isAddressable({groupSize, features}) ||
      !llvm::is_contained({2, 4, 8}, bits))
    return builder.emitError()
           << "needs a positive 'K' and 'N', a 'block_size' that is a "
              "multiple of 8, and 2, 4 or 8 'bits'";
  if (node.hasInput(4))
    return builder.emitError() << "the input 'g_idx' is not supported";

  Type type = node[0].elementType,
       byte = builder.getIntegerType(8, /*isSigned=*/false);
  int64_t groups = llvm::divideCeilSigned(depth, groupSize);
  std::tuple<StringRef, Type, int64_t> components[] = {
      {"B", byte, groups * groupSize * bits / CHAR_BIT},
      {"scales", type, groups},
      {"zero_points", byte, llvm::divideCeilSigned(groups * bits, CHAR_BIT)}};
  for (auto [index, component] : llvm::enumerate(components)) {
    auto [name, elementType, perFeature] = component;
    Tensor tensor = getInput(node, index + 1);
    if (tensor.elementType &&
        (!tensor.param || tensor.elementType != elementType ||
         getProduct(tensor.shape) != features * perFeature))
      return builder.emitError()
             << "'" << name << "' must be an initialiser with "
             << features * perFeature << " elements of type " << elementType;
  }

  ParamOp codes = node[1].param, scales = node[2].param;
  auto encoded = GroupQuantizedAttr::get(
      builder.getContext(), RankedTensorType::get({features, depth}, type),
      bits,
      /*dim=*/1, groupSize, unpackCodes(codes, features, depth, bits),
      createFloatBlob(
          RankedTensorType::get({features, groups}, builder.getF32Type()),
          scales.getSymName(), getFloats(scales.getValue())),
      node.hasInput(3) ? unpackCodes(node[3].param, features, groups, bits)
                       : ElementsAttr());
  StringRef name = codes.getSymName();
  name.consume_back("_Q" + std::to_string(bits));
  Tensor weight = builder.makeParam(name, encoded, type);
  weight.param.setSourceName(codes.getSymName());
  constexpr int64_t kInt8Level = 4;
  if (node.getInt("accuracy_level") != kInt8Level)
    weight.param->setAttr("asp.exact_activations", builder.getUnitAttr());

  // MatMul reads a transposed weight in place.
  Value transposed =
      linalg::TransposeOp::create(builder, builder.getValue(weight),
                                  builder.createEmpty({depth, features}, type),
                                  ArrayRef<int64_t>{1, 0})
          ->getResult(0);
  FailureOr<Tensor> result =
      importAs("MatMul", node, builder,
               {node[0], Tensor{type, {depth, features}, transposed}});
  if (node.hasInput(5))
    result = importAs("Add", node, builder, {result, node[5]});
  return node.setOutput(result);
}

void asp::addQuantizationOps(OpTable &table) {
  auto add = [&](const Twine &name, decltype(OpImporter::import) import,
                 unsigned minInputs, unsigned maxInputs,
                 TypeClass types = TypeClass::Number) -> OpImporter & {
    return table[name.str()] = {import, minInputs, maxInputs, types};
  };
  for (StringRef domain : {"", "com.microsoft."}) {
    add(domain + "DequantizeLinear", importDequantizeLinear, 2, 3)
        .takesNarrowCodes = true;
    add(domain + "QuantizeLinear", importQuantizeLinear, 2, 3)
        .takesNarrowCodes = true;
  }
  add("ConvInteger", importConvInteger, 2, 4);
  add("DynamicQuantizeLinear", importDynamicQuantizeLinear, 1, 1,
      TypeClass::Float)
      .maxOutputs = 3;
  add("MatMulInteger", importMatMulInteger, 2, 4);
  add("QLinearConv", importQLinearConv, 8, 9);
  add("QLinearMatMul", importQLinearMatMul, 8, 8);

  StringRef domain = "com.microsoft.";
  for (StringRef name :
       {"AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"})
    add(domain + "QLinear" + name, importQLinear<1>, 2, 5);
  for (StringRef name : {"Add", "Mul"})
    add(domain + "QLinear" + name, importQLinear<2>, 2, 8);
  add(domain + "MatMulNBits", importMatMulNBits, 3, 6, TypeClass::Float);
  add(domain + "QGemm", importQGemm, 5, 9);
  add(domain + "QLinearConcat", importQLinearConcat, 5, OpImporter::kVariadic);
  add(domain + "QLinearSoftmax", importQLinearSoftmax, 2, 5);
  add(domain + "QLinearWhere", importQLinearWhere, 9, 9, TypeClass::Boolean);
}
