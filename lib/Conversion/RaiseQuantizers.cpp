//===- RaiseQuantizers.cpp - Recognises Q/DQ in linalg --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Importers spell quantisation as elementwise arithmetic, in one op or several:
//
//     code = int(clamp(roundeven(real / scale) + zero_point))
//     real = float(code - zero_point) * scale
//
// Only forms that give the same numbers as our ops are raised.
//
//===----------------------------------------------------------------------===//

#include "Element.h"
#include "RaiseOperands.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// An integer, as it is read before any arithmetic.
struct Integer {
  Element element;
  /// Nothing if no op says how to read it.
  std::optional<bool> isUnsigned;
};

/// Scales or zero points: a tensor, numbers that are known now, or both. One
/// number for the whole tensor has no access.
struct GridOperand {
  std::optional<Access> access;
  std::optional<std::vector<float>> numbers;
};

/// Either direction, in the loops of the result.
struct Conversion {
  Access input;
  IntegerType codeType;
  GridOperand scale;
  std::optional<GridOperand> zeroPoint;
  bool narrow = false;
};

/// A dequantiser, and the quantiser of its codes if there is one.
struct Pair {
  Value result;
  Conversion dequantizer;
  std::optional<Conversion> quantizer;

  bool isOfWeight() const {
    return isStored((quantizer ? *quantizer : dequantizer).input.tensor);
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

/// The only operand of the op that computes `element`, if that is an `OpTy`.
template <typename OpTy>
static std::optional<Element> unwrap(Element element) {
  SmallVector<Element, 2> operands = element.getOperandsOf<OpTy>();
  return operands.empty() ? std::nullopt : std::optional(operands.front());
}

/// Strips the conversions that keep the value of an integer.
static Integer stripWidening(Element element,
                             std::optional<bool> isUnsigned = std::nullopt) {
  if (auto inner = unwrap<arith::SIToFPOp>(element))
    return stripWidening(*inner, /*isUnsigned=*/false);
  if (auto inner = unwrap<arith::UIToFPOp>(element))
    return stripWidening(*inner, /*isUnsigned=*/true);
  if (auto inner = unwrap<arith::ExtUIOp>(element))
    return stripWidening(*inner, /*isUnsigned=*/true);
  if (auto inner = unwrap<arith::ExtSIOp>(element); inner && isUnsigned != true)
    return stripWidening(*inner, /*isUnsigned=*/false);
  return {element, isUnsigned};
}

/// The elements of a constant or a frozen parameter, or null.
static ElementsAttr getKnownValue(Value tensor,
                                  SymbolTableCollection &symbols) {
  ElementsAttr value = getConstantTensor(tensor, symbols);
  return isa_and_present<WeightEncodingAttr>(value) ? ElementsAttr() : value;
}

static std::vector<float> readIntegers(ElementsAttr value, bool isUnsigned) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(value, storage);
  unsigned width = value.getElementType().getIntOrFloatBitWidth();
  int64_t stride = getElementBytes(value.getElementType());
  APInt bits(stride * CHAR_BIT, 0);
  std::vector<float> numbers;
  for (; !bytes.empty(); bytes = bytes.drop_front(stride)) {
    llvm::LoadIntFromMemory(
        bits, reinterpret_cast<const uint8_t *>(bytes.data()), stride);
    numbers.push_back(
        static_cast<float>(bits.trunc(width).roundToDouble(!isUnsigned)));
  }
  return numbers;
}

namespace {
class Matcher {
public:
  explicit Matcher(SymbolTableCollection &symbols) : symbols(symbols) {}

  /// Looks for a dequantiser behind the ops that only move `tensor`'s elements.
  std::optional<Pair> find(Value tensor) const;

private:
  std::optional<GridOperand> matchScale(Element element, Type type) const;
  std::optional<GridOperand> matchZeroPoint(Integer integer,
                                            const Conversion &grid) const;
  std::optional<Conversion> matchDequantizer(Value tensor) const;
  std::optional<Conversion> matchQuantizer(Value tensor) const;

  SymbolTableCollection &symbols;
};
} // namespace

std::optional<GridOperand> Matcher::matchScale(Element element,
                                               Type type) const {
  if (std::optional<double> number = element.getConstant())
    return GridOperand{{}, std::vector{static_cast<float>(*number)}};
  std::optional<Access> source = element.getSource();
  if (!source)
    return std::nullopt;
  if (source->getType().getElementType() == type)
    return GridOperand{source};
  ElementsAttr value = getKnownValue(source->tensor, symbols);
  if (!value || !isa<FloatType>(value.getElementType()))
    return std::nullopt;
  return GridOperand{source, getFloats(value)};
}

/// Zero points must be codes themselves, and be laid out like the scales.
std::optional<GridOperand>
Matcher::matchZeroPoint(Integer integer, const Conversion &grid) const {
  bool isUnsigned = integer.isUnsigned.value_or(false);
  std::optional<Access> source = integer.element.getSource();
  GridOperand zeroPoint;
  if (std::optional<double> number = integer.element.getConstant(isUnsigned)) {
    zeroPoint.numbers = {static_cast<float>(*number)};
  } else if (!source || !grid.scale.access ||
             source->map != grid.scale.access->map) {
    return std::nullopt;
  } else if (source->getType().getElementType().isInteger(8) &&
             grid.codeType.getWidth() == 8 &&
             isUnsigned == grid.codeType.isUnsigned()) {
    return GridOperand{source};
  } else if (ElementsAttr value = getKnownValue(source->tensor, symbols)) {
    zeroPoint.numbers = value.getElementType().isInteger()
                            ? readIntegers(value, isUnsigned)
                            : getFloats(value);
  } else {
    return std::nullopt;
  }

  Grid range = {grid.codeType};
  if ((grid.scale.access && !grid.scale.access->getType().hasStaticShape()) ||
      llvm::any_of(*zeroPoint.numbers, [&](float number) {
        return number != std::trunc(number) || number < range.getLowestCode() ||
               number > range.getHighestCode();
      }))
    return std::nullopt;
  return zeroPoint;
}

/// Whether `operand` can index scales for the elements of `input`.
static bool canIndexScales(const GridOperand &operand, Access input) {
  return input.map.isPermutation() &&
         (!operand.access || operand.access->map.isProjectedPermutation(
                                 /*allowZeroInResults=*/true));
}

std::optional<Conversion> Matcher::matchDequantizer(Value tensor) const {
  Type type = getElementTypeOrSelf(tensor);
  Element result(Access::getIdentity(tensor));
  auto product = result.getDefiningOp<arith::MulFOp>();
  if (!product || product.getType() != type ||
      !isa<BFloat16Type, Float16Type, Float32Type>(type))
    return std::nullopt;

  for (auto [centred, factor] : result.getCommutedOperandsOf<arith::MulFOp>()) {
    // The zero point goes before or after the conversion to floating point.
    Integer codes = stripWidening(centred);
    std::optional<Integer> offset;
    auto difference = codes.element.getDefiningOp<arith::SubIOp>();
    auto operands = difference ? codes.element.getOperandsOf<arith::SubIOp>()
                               : codes.element.getOperandsOf<arith::SubFOp>();
    if (difference && (codes.isUnsigned != false ||
                       difference.getType().getIntOrFloatBitWidth() <= 8))
      continue;
    if (!operands.empty()) {
      codes = stripWidening(operands[0]);
      offset = stripWidening(operands[1]);
    }

    std::optional<Access> input = codes.element.getAccess();
    std::optional<GridOperand> scale = matchScale(factor, type);
    if (!input || !codes.isUnsigned || !scale ||
        !canIndexScales(*scale, *input))
      continue;
    // Narrower codes are widened to bytes, which takes knowing them.
    unsigned width = input->getType().getElementTypeBitWidth();
    if (width < 2 || width > 8 ||
        (width < 8 && !getKnownValue(input->tensor, symbols)))
      continue;
    Conversion conversion = {*input,
                             IntegerType::get(type.getContext(), width,
                                              *codes.isUnsigned
                                                  ? IntegerType::Unsigned
                                                  : IntegerType::Signless),
                             *scale};
    if (!offset || (conversion.zeroPoint = matchZeroPoint(*offset, conversion)))
      return conversion;
  }
  return std::nullopt;
}

/// Sets the type of the codes that range from `lowest` to `highest`, if any do.
static bool findCodeType(Conversion &conversion, double lowest, double highest,
                         MLIRContext *context) {
  for (unsigned width : llvm::seq_inclusive(2u, 8u))
    for (auto signedness : {IntegerType::Signless, IntegerType::Unsigned}) {
      conversion.codeType = IntegerType::get(context, width, signedness);
      Grid grid = {conversion.codeType};
      conversion.narrow = lowest == grid.getLowestCode() + 1;
      if (highest == grid.getHighestCode() &&
          (conversion.narrow || lowest == grid.getLowestCode()))
        return true;
    }
  return false;
}

std::optional<Conversion> Matcher::matchQuantizer(Value tensor) const {
  Element code(Access::getIdentity(tensor));
  code = unwrap<arith::TruncIOp>(code).value_or(code);
  std::optional<Element> real = unwrap<arith::FPToSIOp>(code);
  if (!real && !(real = unwrap<arith::FPToUIOp>(code)))
    return std::nullopt;
  Clamp clamp = real->stripClamps();
  Conversion conversion;
  if (!getElementTypeOrSelf(tensor).isInteger(8) ||
      !findCodeType(conversion, clamp.lowest, clamp.highest,
                    tensor.getContext()))
    return std::nullopt;

  std::optional<Element> quotient = unwrap<math::RoundEvenOp>(clamp.operand);
  std::optional<Integer> offset;
  for (auto [rounded, addend] :
       clamp.operand.getCommutedOperandsOf<arith::AddFOp>())
    if (!quotient && (quotient = unwrap<math::RoundEvenOp>(rounded)))
      offset = stripWidening(addend);
  // Our op divides in `f32`, whatever the type of its input.
  auto division = quotient ? quotient->getDefiningOp<arith::DivFOp>() : nullptr;
  if (!division || !division.getType().isF32())
    return std::nullopt;

  auto operands = quotient->getOperandsOf<arith::DivFOp>();
  std::optional<Access> input = operands[0].getAccess();
  std::optional<GridOperand> scale =
      matchScale(operands[1], division.getType());
  if (!input || !input->getType().getElementType().isF32() || !scale ||
      !canIndexScales(*scale, *input))
    return std::nullopt;
  conversion.input = *input;
  conversion.scale = *scale;
  if (offset && !(conversion.zeroPoint = matchZeroPoint(*offset, conversion)))
    return std::nullopt;
  return conversion;
}

/// The tensor whose elements `tensor` only moves, repeats or pads, or null.
static Value getMovedTensor(Value tensor) {
  if (std::optional<Access> source = getCopySource(Access::getIdentity(tensor)))
    return source->tensor;
  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                      tensor::ExtractSliceOp, tensor::PadOp>(op))
    return op->getOperand(0);
  return {};
}

static Value skipMoves(Value tensor) {
  // The bound keeps the pass linear.
  constexpr int maxSteps = 16;
  for (int step = 0; step < maxSteps; ++step) {
    Value source = getMovedTensor(tensor);
    if (!source)
      break;
    tensor = source;
  }
  return tensor;
}

std::optional<Pair> Matcher::find(Value tensor) const {
  tensor = skipMoves(tensor);
  std::optional<Conversion> dequantizer = matchDequantizer(tensor);
  if (!dequantizer)
    return std::nullopt;
  return Pair{tensor, *dequantizer,
              matchQuantizer(skipMoves(dequantizer->input.tensor))};
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// A constant of `type` that holds `numbers`, or repeats the only one.
static Value createNumbers(ImplicitLocOpBuilder &builder, RankedTensorType type,
                           ArrayRef<float> numbers) {
  Type element = type.getElementType();
  auto values = llvm::map_to_vector(numbers, [&](float number) -> Attribute {
    if (!element.isInteger())
      return builder.getFloatAttr(element, number);
    return builder.getIntegerAttr(
        element, APInt(CHAR_BIT, static_cast<int64_t>(number),
                       /*isSigned=*/true, /*implicitTrunc=*/true));
  });
  return arith::ConstantOp::create(builder,
                                   DenseElementsAttr::get(type, values));
}

static Grid createGrid(ImplicitLocOpBuilder &builder,
                       const Conversion &conversion, Type realType) {
  const std::optional<Access> &scales = conversion.scale.access;
  AffineMap loops = inversePermutation(conversion.input.map);
  AffineMap map = scales ? scales->map : loops.getSubMap({});
  auto createOperand = [&](const GridOperand &operand, Type element) {
    auto type = RankedTensorType::get(
        scales ? scales->getType().getShape() : ArrayRef<int64_t>(), element);
    return dropConstantIndices(
        builder,
        {operand.numbers ? createNumbers(builder, type, *operand.numbers)
                         : operand.access->tensor,
         map});
  };
  Access scale = createOperand(conversion.scale, realType);
  return {conversion.codeType, scale.tensor,
          conversion.zeroPoint
              ? createOperand(*conversion.zeroPoint, builder.getI8Type()).tensor
              : Value(),
          scale.map.compose(loops), conversion.narrow};
}

/// Makes the users of `old` read `value`, which has the layout of the
/// conversion's input. `old` stays, as the caller may still hold it.
static Value replaceUses(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                         Value old, Access value) {
  Type type = value.getType().getElementType();
  if (!value.map.isIdentity())
    value =
        createGeneric(builder, value,
                      Access::getIdentity(createEmptyLike(builder, old, type)),
                      [](ValueRange elements) { return elements.front(); });
  Value result =
      builder.createOrFold<tensor::CastOp>(old.getType(), value.tensor);
  rewriter.replaceAllUsesWith(old, result);
  return result;
}

static Value raise(RewriterBase &rewriter, const Pair &pair,
                   SymbolTableCollection &symbols) {
  Access codes = pair.dequantizer.input;
  if (pair.quantizer) {
    Value old = skipMoves(codes.tensor);
    ImplicitLocOpBuilder builder(old.getLoc(), old.getDefiningOp());
    Access input = pair.quantizer->input;
    input.tensor = QuantizeOp::create(
        builder, input.tensor,
        createGrid(builder, *pair.quantizer, builder.getF32Type()));
    Value raised = replaceUses(rewriter, builder, old, input);
    if (codes.tensor == old)
      codes.tensor = raised;
  }

  ImplicitLocOpBuilder builder(pair.result.getLoc(),
                               pair.result.getDefiningOp());
  if (IntegerType type = pair.dequantizer.codeType; type.getWidth() < CHAR_BIT)
    codes.tensor = arith::ConstantOp::create(
        builder, cast<TypedAttr>(createNumberBlob(
                     codes.getType().clone(builder.getI8Type()), "codes",
                     readIntegers(getKnownValue(codes.tensor, symbols),
                                  type.isUnsigned()))));
  codes.tensor = DequantizeOp::create(
      builder, codes.tensor,
      createGrid(builder, pair.dequantizer, getElementTypeOrSelf(pair.result)));
  return replaceUses(rewriter, builder, pair.result, codes);
}

void asp::raiseQuantizers(RewriterBase &rewriter, Value &lhs, Value &rhs,
                          SymbolTableCollection &symbols) {
  Matcher matcher(symbols);
  auto isQuantizedWeight = [&](Value factor) {
    if (std::optional<Pair> pair = matcher.find(factor))
      return pair->isOfWeight();
    // Another product has raised it.
    return skipMoves(factor).getDefiningOp<DequantizeOp>() && isStored(factor);
  };
  if (!isQuantizedWeight(lhs) && !isQuantizedWeight(rhs))
    return;
  for (Value *factor : {&lhs, &rhs})
    if (std::optional<Pair> pair = matcher.find(*factor)) {
      Value raised = raise(rewriter, *pair, symbols);
      if (*factor == pair->result)
        *factor = raised;
    }
}
