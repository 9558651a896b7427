//===- SpQR.cpp - The SpQR encoding of a weight ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/SpQR.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;
namespace spqr = sparse_opt::spqr;

std::optional<int64_t>
asp::getLinearInputDim(ArrayRef<MaskedMatmulOp> products) {
  std::optional<int64_t> common;
  for (MaskedMatmulOp op : products) {
    MatmulLoops loops = op.classifyLoops();
    if (isConvolution(op) || !loops.batch.empty() ||
        loops.features.size() != 1 || loops.reduction.size() != 1)
      return std::nullopt;
    int64_t dim =
        op.getWeightMap().getDimPosition(1) == loops.reduction.front();
    if (common && common != dim)
      return std::nullopt;
    common = dim;
  }
  return common;
}

template <typename T>
static std::vector<T> getArray(ElementsAttr component) {
  if (!component)
    return {};
  SmallVector<char> storage;
  std::vector<T> array(component.getNumElements());
  llvm::copy(getBytes(component, storage),
             reinterpret_cast<char *>(array.data()));
  return array;
}

spqr::EncodedMatrix asp::getMatrix(SpQRAttr encoding) {
  return {encoding.getNumRows(),
          encoding.getNumColumns(),
          getArray<uint64_t>(encoding.getWords()),
          getArray<int32_t>(encoding.getRowOffsets()),
          getArray<spqr::Outlier>(encoding.getOutliers()),
          getArray<uint16_t>(encoding.getOrder())};
}

SpQRAttr asp::createSpQR(RankedTensorType type, int64_t dim,
                         const spqr::EncodedMatrix &matrix, StringRef name) {
  auto create = [&]<typename T>(const std::vector<T> &array,
                                StringRef suffix) -> ElementsAttr {
    auto arrayType = RankedTensorType::get(
        std::ssize(array),
        IntegerType::get(type.getContext(), sizeof(T) * CHAR_BIT));
    if (array.empty())
      return DenseElementsAttr::get(arrayType, ArrayRef<APInt>());
    return createBlob(arrayType, (name + suffix).str(),
                      [&](MutableArrayRef<char> bytes) {
                        std::memcpy(bytes.data(), array.data(), bytes.size());
                      });
  };
  ElementsAttr words = create(matrix.words, ".words");
  ElementsAttr rowOffsets = create(matrix.rowOffsets, ".row_offsets");
  ElementsAttr outliers = create(matrix.outliers, ".outliers");
  return SpQRAttr::get(
      type.getContext(), type, dim, words, rowOffsets, outliers,
      llvm::is_sorted(matrix.order) ? ElementsAttr()
                                    : create(matrix.order, ".order"));
}

LogicalResult SpQRAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ShapedType type, int64_t dim, ElementsAttr words,
                               ElementsAttr rowOffsets, ElementsAttr outliers,
                               ElementsAttr order) {
  if (!isa_and_present<RankedTensorType>(type) || !type.hasStaticShape() ||
      type.getRank() != 2 || !isa<FloatType>(type.getElementType()))
    return emitError() << "an SpQR weight is a static matrix of floats";
  if (dim != 0 && dim != 1)
    return emitError() << "'dim' must be 0 or 1, but got " << dim;
  int64_t rows = type.getDimSize(1 - dim), columns = type.getDimSize(dim);
  if (rows < 1 || columns < 1 || columns > spqr::kMaxColumns)
    return emitError() << "an SpQR weight is not empty and has at most "
                       << spqr::kMaxColumns << " columns";

  std::tuple<StringRef, ElementsAttr, int64_t, unsigned> expectations[] = {
      {"words", words, spqr::EncodedMatrix::countWords(rows, columns), 64},
      {"rowOffsets", rowOffsets, rows + 1, 32},
      {"outliers", outliers, outliers.getNumElements(), 32},
      {"order", order, columns, 16}};
  for (auto [name, component, size, bits] : expectations) {
    Type expected =
        RankedTensorType::get(size, IntegerType::get(type.getContext(), bits));
    if (component && component.getType() != expected)
      return emitError() << "needs '" << name << "' of type " << expected
                         << ", but got " << component.getType();
  }
  return success();
}

SmallVector<ElementsAttr> SpQRAttr::getComponents() const {
  if (getOrder())
    return {getWords(), getRowOffsets(), getOutliers(), getOrder()};
  return {getWords(), getRowOffsets(), getOutliers()};
}

LogicalResult
SpQRAttr::verifyComponents(function_ref<InFlightDiagnostic()> emitError) const {
  spqr::Fault fault = spqr::checkOutliers(
      getArray<int32_t>(getRowOffsets()),
      getArray<spqr::Outlier>(getOutliers()), getNumColumns());
  if (!fault)
    fault = spqr::checkOrder(getArray<uint16_t>(getOrder()));
  if (fault)
    return emitError() << *fault;
  return success();
}

std::vector<float> SpQRAttr::decode() const {
  std::vector<float> values = getMatrix(*this).decode();
  if (getDim() == 1)
    return values;
  std::vector<float> transposed(values.size());
  int64_t rows = getNumRows(), columns = getNumColumns();
  for (int64_t column = 0; column < columns; ++column)
    for (int64_t row = 0; row < rows; ++row)
      transposed[column * rows + row] = values[row * columns + column];
  return transposed;
}

ElementsAttr SpQRAttr::withElementType(FloatType elementType) const {
  return get(getContext(), getType().clone(elementType), getDim(), getWords(),
             getRowOffsets(), getOutliers(), getOrder());
}

std::string SpQRAttr::describe() const {
  return llvm::formatv("spqr weights with {0:P2} outliers",
                       static_cast<double>(getOutliers().getNumElements()) /
                           static_cast<double>(getType().getNumElements()));
}
