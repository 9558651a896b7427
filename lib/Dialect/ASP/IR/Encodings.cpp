//===- Encodings.cpp - Compressed forms of a weight -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

#include "sparse-opt/Dialect/ASP/IR/ASPEncodings.cpp.inc"

LogicalResult
GroupQuantizedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                           ShapedType type, unsigned bits, int64_t dim,
                           int64_t groupSize, ElementsAttr codes,
                           ElementsAttr scales, ElementsAttr zeroPoints) {
  if (!isa_and_present<RankedTensorType>(type) || !type.hasStaticShape() ||
      !isa<FloatType>(type.getElementType()))
    return emitError() << "an encoded weight is a static tensor of floats";
  if (bits < 2 || bits > 8)
    return emitError() << "a code has 2 to 8 bits, but got " << bits;
  if (dim < 0 || dim >= type.getRank() || groupSize < 1)
    return emitError() << "groups have a positive size and run along a "
                          "dimension of the weight";

  SmallVector<int64_t> groups(type.getShape());
  groups[dim] = llvm::divideCeilSigned(groups[dim], groupSize);
  Builder builder(type.getContext());
  std::tuple<StringRef, ElementsAttr, Type> expectations[] = {
      {"codes", codes, type.clone(builder.getI8Type())},
      {"scales", scales, type.clone(groups, builder.getF32Type())},
      {"zeroPoints", zeroPoints, type.clone(groups, builder.getI8Type())}};
  for (auto [name, component, expected] : expectations)
    if (component && component.getType() != expected)
      return emitError() << "needs '" << name << "' of type " << expected
                         << ", but got " << component.getType();
  return success();
}

SmallVector<ElementsAttr> GroupQuantizedAttr::getComponents() const {
  if (getZeroPoints())
    return {getCodes(), getScales(), getZeroPoints()};
  return {getCodes(), getScales()};
}

LogicalResult GroupQuantizedAttr::verifyComponents(
    function_ref<InFlightDiagnostic()> emitError) const {
  for (ElementsAttr component : {getCodes(), getZeroPoints()}) {
    if (!component)
      continue;
    // Verifiers run after every pass, so this loop is written to vectorise.
    SmallVector<char> storage;
    uint8_t offset = 1 << (getBits() - 1), seen = 0;
    for (char code : getBytes(component, storage))
      seen |= code + offset;
    if (seen >> getBits())
      return emitError() << "has a code or zero point that does not fit "
                         << getBits() << " signed bits";
  }
  return success();
}

std::vector<float> GroupQuantizedAttr::decode() const {
  std::vector<float> values = getFloats(getCodes());
  std::vector<float> scales = getFloats(getScales());
  std::vector<float> zeroPoints = getZeroPoints()
                                      ? getFloats(getZeroPoints())
                                      : std::vector<float>(scales.size());
  ArrayRef<int64_t> shape = getType().getShape();
  int64_t outer = computeProduct(shape.take_front(getDim()));
  int64_t length = shape[getDim()];
  int64_t inner = computeProduct(shape.drop_front(getDim() + 1));
  int64_t groups = llvm::divideCeilSigned(length, getGroupSize());

  float *value = values.data();
  for (int64_t i = 0; i < outer; ++i)
    for (int64_t j = 0; j < length; ++j) {
      int64_t first = (i * groups + j / getGroupSize()) * inner;
      for (int64_t group = first; group < first + inner; ++group, ++value)
        *value = (*value - zeroPoints[group]) * scales[group];
    }
  return values;
}

ElementsAttr GroupQuantizedAttr::withElementType(FloatType elementType) const {
  return get(getContext(), getType().clone(elementType), getBits(), getDim(),
             getGroupSize(), getCodes(), getScales(), getZeroPoints());
}

std::string GroupQuantizedAttr::describe() const {
  return llvm::formatv("int{0} weights in groups of {1}", getBits(),
                       getGroupSize());
}
