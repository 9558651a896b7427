//===- Weights.cpp - Packs frozen weights for kernels ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Weights.h"

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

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

/// The offset in the weight of each point of `loops`, in row-major order.
static SmallVector<int64_t> listOffsets(MaskedMatmulOp op,
                                        ArrayRef<unsigned> loops) {
  ArrayRef<int64_t> shape = op.getWeight().getType().getShape();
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

static std::vector<float> getMaskedValues(ParamOp weight, ParamOp mask) {
  std::vector<float> values = getFloats(weight.getValue());
  if (mask) {
    SmallVector<char> storage;
    ArrayRef<char> kept = getBytes(mask.getValue(), storage);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = kept[i] ? values[i] : 0.0f;
  }
  return values;
}

static bool hasPattern(const WeightMatrix &matrix, PatternAttr pattern) {
  sparse_opt::WeightView view(std::as_bytes(std::span(matrix.values)),
                              sparse_opt::FloatFormat::F32,
                              std::array{matrix.rows, matrix.depth},
                              /*reductionAxis=*/1, /*featureAxis=*/0);
  return hasPattern(view, {pattern.getKept(), pattern.getGroupSize()});
}

static FailureOr<std::vector<char>>
packBatches(MaskedMatmulOp op, ParamOp weight, ParamOp mask, bool sparse,
            function_ref<std::vector<char>(const WeightMatrix &)> pack) {
  MatmulLoops loops = op.classifyLoops();
  SmallVector<int64_t> rows = listOffsets(op, loops.features);
  SmallVector<int64_t> columns = listOffsets(op, loops.reduction);
  std::vector<float> values = getMaskedValues(weight, mask);
  std::vector<float> gathered(rows.size() * columns.size());
  WeightMatrix matrix = {std::ssize(rows), std::ssize(columns), gathered};

  std::vector<char> bytes;
  for (int64_t batch : listOffsets(op, loops.batch)) {
    float *next = gathered.data();
    for (int64_t row : rows)
      for (int64_t column : columns)
        *next++ = values[batch + row + column];
    if (sparse && !hasPattern(matrix, op.getPattern()))
      return emitError(op.getLoc())
             << "weight '" << weight.getSymName() << "' is marked "
             << op.getPattern().str() << ", but keeps more than that";
    llvm::append_range(bytes, pack(matrix));
  }
  return bytes;
}

static void recordChoice(ParamOp weight, MaskedMatmulOp op,
                         const KernelChoice &choice) {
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
    FailureOr<std::vector<char>> bytes =
        packBatches(op, weight, mask, choice.sparse, pack);
    if (failed(bytes))
      return failure();
    std::string name = (weight.getSymName() + ".packed").str();
    RankedTensorType type = weight.getTensorType().cloneWithEncoding(
        builder.getAttr<PackedAttr>(std::ssize(*bytes)));
    ElementsAttr value =
        createBlob(type, name, [&](MutableArrayRef<char> blob) {
          llvm::copy(*bytes, blob.begin());
        });
    OpBuilder detached(op.getContext());
    param = ParamOp::create(detached, weight.getLoc(), name, value);
    symbols.getSymbolTable(module).insert(param,
                                          std::next(weight->getIterator()));
  }

  op.setMask({});
  op.getWeightMutable().assign(ReadOp::create(builder, op.getLoc(), param));
  return success();
}
