//===- LayerView.cpp - A product as a matrix times vectors ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerView.h"

#include "../Floats.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"
#include "sparse-opt/Runtime/Interrupt.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Matrix;

/// The offset of each point of `loops`, in a tensor of `shape` that `map`
/// indexes. The last loop is padded to a multiple of `alignment` with -1.
static std::vector<int64_t> listOffsets(AffineMap map, ArrayRef<int64_t> shape,
                                        ArrayRef<unsigned> loops,
                                        ArrayRef<int64_t> loopSizes,
                                        int64_t alignment = 1) {
  SmallVector<int64_t> strides = computeStrides(shape);
  std::vector<int64_t> offsets = {0};
  for (unsigned loop : loops) {
    SmallVector<int64_t> point(map.getNumDims());
    point[loop] = 1;
    int64_t step = linearize(map.compose(point), strides),
            size = loopSizes[loop];
    int64_t padded =
        loop == loops.back() ? llvm::alignTo(size, alignment) : size;
    std::vector<int64_t> outer = std::exchange(offsets, {});
    for (int64_t base : outer)
      for (int64_t i : llvm::seq(padded))
        offsets.push_back(i < size ? base + i * step : -1);
  }
  return offsets;
}

std::optional<StringRef> LayerView::findObstacle(MaskedMatmulOp product) {
  SmallVector<int64_t> sizes = product.getStaticLoopRanges();
  if (llvm::any_of(product.classifyLoops().batch,
                   [&](unsigned loop) { return sizes[loop] != 1; }))
    return "its groups have separate inputs";
  if (!getGroupAxis(product) ||
      !isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
          getElementTypeOrSelf(product.getInput())))
    return "it does not sum floating-point channels";
  return std::nullopt;
}

LayerView::LayerView(MaskedMatmulOp product, int64_t alignment)
    : product(product), loops(product.classifyLoops()), alignment(alignment) {
  AffineMap map = product.getWeightMap();
  unsigned innermost = map.getDimPosition(*getGroupAxis(product));
  llvm::erase(loops.reduction, innermost);
  loops.reduction.push_back(innermost);

  // Tokens go in the order of the result, which a padding mask follows too.
  llvm::sort(loops.tokens, [&](unsigned lhs, unsigned rhs) {
    auto locate = [&](unsigned loop) {
      return product.getResultMap().getResultPosition(
          getAffineDimExpr(loop, product.getContext()));
    };
    return locate(lhs) < locate(rhs);
  });
  ArrayRef<int64_t> shape = product.getWeight().getType().getShape();
  SmallVector<int64_t> sizes =
      getLoopSizes(product.getInput().getType().getShape());
  weightRows = listOffsets(map, shape, loops.features, sizes);
  weightColumns = listOffsets(map, shape, loops.reduction, sizes, alignment);
}

SmallVector<int64_t>
LayerView::getLoopSizes(ArrayRef<int64_t> inputShape) const {
  MaskedMatmulOp op = product;
  SmallVector<int64_t> sizes(op.getInputMap().getNumDims(),
                             ShapedType::kDynamic);
  auto take = [&](AffineMap map, ArrayRef<int64_t> shape) {
    for (auto [index, size] : llvm::zip_equal(map.getResults(), shape))
      if (auto loop = dyn_cast<AffineDimExpr>(index);
          loop && ShapedType::isStatic(size))
        sizes[loop.getPosition()] = size;
  };
  take(op.getResultMap(), op.getInit().getType().getShape());
  take(op.getInputMap(), inputShape);
  take(op.getWeightMap(), op.getWeight().getType().getShape());
  for (auto [dim, output, kernel, stride, dilation] : getWindows(op))
    if (ShapedType::isDynamic(sizes[output]) &&
        ShapedType::isStatic(inputShape[dim]))
      sizes[output] = std::max<int64_t>(
          0, (inputShape[dim] - dilation * (sizes[kernel] - 1) - 1 + stride) /
                 stride);
  return sizes;
}

int64_t LayerView::getNumPaddingColumns() const {
  return llvm::count(weightColumns, -1);
}

Matrix LayerView::toMatrix(ArrayRef<float> elements) const {
  Matrix matrix(std::ssize(weightRows), getNumColumns());
  for (auto [j, column] : llvm::enumerate(weightColumns))
    if (column >= 0)
      for (auto [value, row] :
           llvm::zip_equal(matrix.column(static_cast<int64_t>(j)), weightRows))
        value = elements[row + column];
  return matrix;
}

std::vector<float> LayerView::toElements(const Matrix &matrix) const {
  std::vector<float> elements(matrix.rows *
                              (matrix.columns - getNumPaddingColumns()));
  for (auto [j, column] : llvm::enumerate(weightColumns))
    if (column >= 0)
      for (auto [value, row] :
           llvm::zip_equal(matrix.column(static_cast<int64_t>(j)), weightRows))
        elements[row + column] = value;
  return elements;
}

bool LayerView::sharesInput(const LayerView &other) const {
  auto describe = [](const LayerView &view) {
    MaskedMatmulOp op = view.product;
    SmallVector<int64_t> sizes =
        view.getLoopSizes(op.getInput().getType().getShape());
    for (unsigned loop : view.loops.features)
      sizes[loop] = 0;
    return std::tuple(Value(op.getInput()), op.getInputMap(), view.loops.tokens,
                      view.loops.reduction, sizes);
  };
  return describe(*this) == describe(other);
}

LayerView::Offsets LayerView::locateInputs(ArrayRef<int64_t> shape) const {
  AffineMap map = getProduct().getInputMap();
  SmallVector<int64_t> sizes = getLoopSizes(shape);
  return {listOffsets(map, shape, loops.tokens, sizes),
          listOffsets(map, shape, loops.reduction, sizes, alignment)};
}

LayerView::Offsets LayerView::locateResults(ArrayRef<int64_t> shape) const {
  AffineMap map = getProduct().getResultMap();
  SmallVector<int64_t> sizes = getLoopSizes(shape),
                       resultShape = map.compose(sizes);
  return {listOffsets(map, resultShape, loops.tokens, sizes),
          listOffsets(map, resultShape, loops.features, sizes)};
}

namespace {
/// One batch of a `VectorSource`.
class VectorReader {
public:
  VectorReader(const VectorSource &source, size_t batch)
      : tensor(
            source.stream->read(source.view->getProduct().getInput(), batch)) {
    offsets = source.result ? source.view->locateResults(tensor.view.shape)
                            : source.view->locateInputs(tensor.view.shape);
    if (source.result)
      tensor = source.stream->read(source.result, batch);
    elements = asFloats(tensor.view, storage);
  }

  int64_t getNumTokens() const { return std::ssize(offsets.tokens); }
  int64_t getNumEntries() const { return std::ssize(offsets.entries); }

  void copy(int64_t token, std::span<float> vector) const {
    const float *base = elements.data() + offsets.tokens[token];
    llvm::transform(offsets.entries, vector.begin(),
                    [&](int64_t entry) { return entry < 0 ? 0 : base[entry]; });
  }

private:
  OwnedTensor tensor;
  LayerView::Offsets offsets;
  std::vector<float> storage;
  std::span<const float> elements;
};
} // namespace

void asp::forEachChunk(ArrayRef<VectorSource> sources,
                       function_ref<void(ArrayRef<sparse_opt::Block>)> visit) {
  // Enough for BLAS to reach its full speed.
  constexpr int64_t kChunkTokens = 768;
  SmallVector<Matrix> chunks(sources.size());
  int64_t filled = 0;
  auto flush = [&] {
    if (filled != 0)
      visit(llvm::map_to_vector(chunks, [&](Matrix &chunk) {
        return chunk.all().sliceColumns(0, filled);
      }));
    filled = 0;
  };

  const Samples &samples = sources.front().stream->getSamples();
  for (size_t batch : llvm::seq(samples.getNumBatches())) {
    sparse_opt::throwIfInterrupted();
    std::vector<VectorReader> readers;
    readers.reserve(sources.size());
    for (auto [source, chunk] : llvm::zip_equal(sources, chunks)) {
      readers.emplace_back(source, batch);
      if (batch == 0)
        chunk = Matrix(readers.back().getNumEntries(), kChunkTokens);
    }
    std::vector<bool> isReal =
        samples.findRealTokens(batch, readers.front().getNumTokens());
    for (int64_t token : llvm::seq(std::ssize(isReal))) {
      if (!isReal[token])
        continue;
      for (auto [reader, chunk] : llvm::zip_equal(readers, chunks))
        reader.copy(token, chunk.column(filled));
      if (++filled == kChunkTokens)
        flush();
    }
  }
  flush();
}
