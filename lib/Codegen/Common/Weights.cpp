//===- Weights.cpp - Packs frozen weights for kernels ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Weights.h"

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/SpQR.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;

bool WeightPacker::isFrozen(MaskedMatmulOp op) {
  return getFrozenParam(op.getWeight(), symbols) &&
         (!op.getMask() || getFrozenParam(op.getMask(), symbols));
}

bool WeightPacker::isTwoOfFour(MaskedMatmulOp op) {
  return isFrozen(op) && op.getPattern().implies(2, 4);
}

GroupQuantizedAttr WeightPacker::getGroupQuantized(MaskedMatmulOp op) {
  if (!isFrozen(op))
    return {};
  auto encoding = dyn_cast<GroupQuantizedAttr>(
      getFrozenParam(op.getWeight(), symbols).getValue());
  if (!encoding ||
      op.classifyLoops().reduction !=
          ArrayRef(op.getWeightMap().getDimPosition(encoding.getDim())))
    return {};
  return encoding;
}

SpQRAttr WeightPacker::getSpQR(MaskedMatmulOp op) {
  ParamOp param = getFrozenParam(op.getWeight(), symbols);
  auto encoding = param ? dyn_cast<SpQRAttr>(param.getValue()) : SpQRAttr();
  if (!encoding || op.getMask() || getLinearInputDim(op) != encoding.getDim())
    return {};
  return encoding;
}

/// The offset of each point of `loops`, in row-major order, in a tensor that is
/// indexed like the weight.
static SmallVector<int64_t> listOffsets(MaskedMatmulOp op,
                                        ArrayRef<int64_t> shape,
                                        ArrayRef<unsigned> loops) {
  SmallVector<int64_t> strides = computeStrides(shape);
  SmallVector<int64_t> offsets = {0};
  for (unsigned loop : loops) {
    unsigned dim = *op.getWeightMap().getResultPosition(
        getAffineDimExpr(loop, op.getContext()));
    SmallVector<int64_t> outer = std::exchange(offsets, {});
    for (int64_t offset : outer)
      for (int64_t i = 0; i < shape[dim]; ++i)
        offsets.push_back(offset + i * strides[dim]);
  }
  return offsets;
}

namespace {
/// A tensor that is indexed like the weight, as one matrix for each batch.
template <typename T>
class MatrixStack {
public:
  MatrixStack() = default;
  MatrixStack(MaskedMatmulOp op, ElementsAttr value) {
    if (!value)
      return;
    std::vector<float> floats;
    SmallVector<char> storage;
    const T *source;
    if (std::is_same_v<T, float> && !value.getElementType().isF32())
      source = reinterpret_cast<const T *>((floats = getFloats(value)).data());
    else
      source = reinterpret_cast<const T *>(getBytes(value, storage).data());

    MatmulLoops loops = op.classifyLoops();
    ArrayRef<int64_t> shape = value.getShapedType().getShape();
    SmallVector<int64_t> batches = listOffsets(op, shape, loops.batch),
                         rows = listOffsets(op, shape, loops.features),
                         columns = listOffsets(op, shape, loops.reduction);
    numBatches = std::ssize(batches);
    numRows = std::ssize(rows);
    numColumns = std::ssize(columns);
    elements.resize(value.getNumElements());
    // Rows take turns, since the source may have them side by side.
    constexpr int64_t kTileRows = 64, kTileColumns = 32;
    T *matrix = elements.data();
    for (int64_t batch : batches) {
      for (int64_t top = 0; top < numRows; top += kTileRows)
        for (int64_t left = 0; left < numColumns; left += kTileColumns) {
          ArrayRef<int64_t> offsets =
              ArrayRef(columns).drop_front(left).take_front(kTileColumns);
          for (int64_t row : llvm::seq(top, std::min(top + kTileRows, numRows)))
            llvm::transform(offsets, matrix + row * numColumns + left,
                            [first = source + batch + rows[row]](
                                int64_t offset) { return first[offset]; });
        }
      matrix += numRows * numColumns;
    }
  }

  ArrayRef<T> operator[](int64_t batch) const {
    return ArrayRef(elements).slice(batch * numRows * numColumns,
                                    numRows * numColumns);
  }

  int64_t numBatches = 0, numRows = 0, numColumns = 0;
  std::vector<T> elements;
};
} // namespace

static bool hasPattern(const WeightMatrix &matrix, PatternAttr pattern) {
  sparse_opt::WeightView view(std::as_bytes(std::span(matrix.values)),
                              sparse_opt::FloatFormat::F32,
                              std::array{matrix.rows, matrix.depth},
                              /*reductionAxis=*/1, /*featureAxis=*/0);
  return hasPattern(view, {pattern.getKept(), pattern.getGroupSize()});
}

static FailureOr<std::vector<char>>
packBatches(MaskedMatmulOp op, ParamOp weight, ParamOp mask,
            GroupQuantizedAttr encoding, bool sparse,
            function_ref<std::vector<char>(const WeightMatrix &)> pack) {
  MatrixStack<float> values(op, weight.getValue()), scales;
  MatrixStack<int8_t> codes, zeroPoints;
  int64_t groupSize = 0;
  if (encoding) {
    codes = {op, encoding.getCodes()};
    scales = {op, encoding.getScales()};
    zeroPoints = {op, encoding.getZeroPoints()};
    groupSize = encoding.getGroupSize();
  } else if (op.isQuantized()) {
    codes = {op, weight.getValue()};
  }

  MatrixStack<int8_t> kept(op, mask ? mask.getValue() : ElementsAttr());
  for (auto [isKept, value] : llvm::zip_first(kept.elements, values.elements))
    value = isKept ? value : 0.0f;
  for (size_t index = 0;
       index < std::min(kept.elements.size(), codes.elements.size()); ++index)
    if (!kept.elements[index])
      codes.elements[index] =
          zeroPoints.elements.empty()
              ? int8_t{0}
              : zeroPoints
                    .elements[index / kept.numColumns * zeroPoints.numColumns +
                              index % kept.numColumns / groupSize];

  std::vector<char> bytes;
  for (int64_t batch = 0; batch < values.numBatches; ++batch) {
    WeightMatrix matrix = {values.numRows,   values.numColumns, values[batch],
                           codes[batch],     groupSize,         scales[batch],
                           zeroPoints[batch]};
    if (sparse && !hasPattern(matrix, op.getPattern()))
      return emitError(op.getLoc())
             << "weight '" << weight.getSymName() << "' is marked "
             << op.getPattern().str() << ", but keeps more than that";
    if (batch == 0)
      bytes = pack(matrix);
    else
      llvm::append_range(bytes, pack(matrix));
  }
  return bytes;
}

static void recordChoice(ParamOp weight, MaskedMatmulOp op,
                         const KernelChoice &choice) {
  if (isa<WeightEncodingAttr>(weight.getValue()) && !choice.decodes)
    recordExpansion(weight);
  // A weight with several users counts as sparse only if it is for all.
  if (weight.getKernel() && !weight.getSparseKernel())
    return;
  weight.setKernel(choice.name);
  weight.setSparseKernel(choice.sparse);
  if (!choice.sparse && !weight.getReason())
    weight.setReason(op.getPattern().isDense()
                         ? "not pruned"
                         : "no sparse kernel for " + op.getPattern().str());
}

LogicalResult WeightPacker::apply(
    MaskedMatmulOp op, const KernelChoice &choice,
    function_ref<std::vector<char>(const WeightMatrix &)> pack) {
  return replaceWeight(op, choice, [&](ParamOp weight, ParamOp mask) {
    return packBatches(op, weight, mask, getGroupQuantized(op), choice.sparse,
                       pack);
  });
}

void WeightPacker::applySpQR(
    MaskedMatmulOp op, const KernelChoice &choice,
    function_ref<std::vector<char>(const sparse_opt::spqr::EncodedMatrix &)>
        pack) {
  SpQRAttr encoding = getSpQR(op);
  if (encoding.getOrder())
    gatherInput(op, encoding.getOrder());
  (void)replaceWeight(op, choice, [&](ParamOp, ParamOp) {
    // Layers share a kernel only if their weights have one type, so the size
    // should not show the exact number of outliers.
    constexpr int64_t kWeightsPerSpareByte = 64;
    std::vector<char> bytes = pack(getMatrix(encoding));
    bytes.resize(llvm::alignTo(
        bytes.size(), llvm::divideCeil(encoding.getType().getNumElements(),
                                       kWeightsPerSpareByte)));
    return bytes;
  });
}

void WeightPacker::gatherInput(MaskedMatmulOp op, ElementsAttr order) {
  ParamOp &param = packed[order];
  if (!param) {
    ParamOp weight = getFrozenParam(op.getWeight(), symbols);
    param = declare(weight, (weight.getSymName() + ".order").str(), order);
  }
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Access input = Access::getIdentity(op.getInput());
  unsigned dim = *op.getInputMap().getResultPosition(
      builder.getAffineDimExpr(op.classifyLoops().reduction.front()));
  Access columns = {ReadOp::create(builder, param), input.map.getSubMap(dim)};
  Access output =
      createEmpty(builder, input, input.map, input.getType().getElementType());
  op.getInputMutable().assign(
      createGeneric(builder, columns, output, [&](ValueRange elements) {
        SmallVector<Value> indices;
        // A damaged order must not lead beyond the input.
        Value column = arith::MinUIOp::create(
            builder,
            arith::IndexCastUIOp::create(builder, builder.getIndexType(),
                                         elements[0]),
            arith::ConstantIndexOp::create(builder,
                                           order.getNumElements() - 1));
        for (unsigned loop : llvm::seq(input.map.getNumDims()))
          indices.push_back(
              loop == dim ? column
                          : linalg::IndexOp::create(builder, loop).getResult());
        return tensor::ExtractOp::create(builder, input.tensor, indices);
      }).tensor);
}

ParamOp WeightPacker::declare(ParamOp weight, StringRef name,
                              ElementsAttr value) {
  OpBuilder detached(module.getContext());
  auto param = ParamOp::create(detached, weight.getLoc(), name, value);
  symbols.getSymbolTable(module).insert(param,
                                        std::next(weight->getIterator()));
  return param;
}

LogicalResult WeightPacker::replaceWeight(
    MaskedMatmulOp op, const KernelChoice &choice,
    function_ref<FailureOr<std::vector<char>>(ParamOp, ParamOp)> pack) {
  op.setScheduleAttr(choice.schedule);
  if (!isFrozen(op))
    return success();

  ParamOp weight = getFrozenParam(op.getWeight(), symbols);
  ParamOp mask =
      op.getMask() ? getFrozenParam(op.getMask(), symbols) : ParamOp();
  recordChoice(weight, op, choice);

  OpBuilder builder(op);
  ParamOp &param = packed[builder.getArrayAttr(
      {weight.getSymNameAttr(),
       mask ? mask.getSymNameAttr() : builder.getStringAttr(""),
       builder.getAffineMapArrayAttr(
           {op.getInputMap(), op.getWeightMap(), op.getResultMap()}),
       choice.schedule})];
  if (!param) {
    FailureOr<std::vector<char>> bytes = pack(weight, mask);
    if (failed(bytes))
      return failure();
    std::string name = (weight.getSymName() + ".packed").str();
    RankedTensorType type = weight.getTensorType().cloneWithEncoding(
        builder.getAttr<PackedAttr>(std::ssize(*bytes)));
    ElementsAttr value =
        createBlob(type, name, [&](MutableArrayRef<char> blob) {
          llvm::copy(*bytes, blob.begin());
        });
    param = declare(weight, name, value);
  }

  op.setMask({});
  op.getWeightMutable().assign(ReadOp::create(builder, op.getLoc(), param));
  collector.dropUnread(getStorageBytes(weight.getTensorType()));
  return success();
}
