//===- MatmulWeights.cpp - How weights reach the tensor cores -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PackedWeightLoader.h"
#include "SharedTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

namespace {
/// A packed weight of 4-bit codes, which become 16-bit floats only in
/// registers.
class DecodingWeightLoader : public PackedWeightLoader {
public:
  explicit DecodingWeightLoader(const MatmulBlock &block)
      : PackedWeightLoader(block),
        pairType(VectorType::get(
            2, getElementTypeOrSelf(MaskedMatmulOp(block.op).getInput()))) {}

  /// A register of codes is a step, so one load serves several. They are held,
  /// followed by the scales.
  void load(Pointer stage, Int feature, int64_t step,
            WeightFragment &fragment) const override {
    Pointer panel = getPanel(stage, feature);
    int64_t numCodes = std::min<int64_t>(layout.getFragmentsPerPanel(), 4);
    int64_t column = step * layout.getFragmentDepth();
    Values &held = fragment.held;
    held.resize(numCodes + layout.getScaleBlockBytes() / kChunkBytes);
    if (step % numCodes == 0)
      llvm::copy(
          loadRegisters(panel + step * layout.getFragmentBytes(), numCodes),
          held.begin());
    if (column % layout.scaleDepth == 0)
      llvm::copy(loadScales(panel, column / layout.scaleDepth),
                 held.begin() + numCodes);

    fragment.values.clear();
    for (int64_t reg = 0; reg < 4; ++reg)
      fragment.values.push_back(
          decode(held[step % numCodes], reg, held[numCodes + reg % 2],
                 layout.symmetric
                     ? twice(layout.getCodeBase() | FragmentLayout::kCodeBias)
                     : held[numCodes + 2 + reg % 2]));
  }

private:
  /// The scales of the lane's two rows, and then any offsets. Transposing a
  /// matrix whose rows are all the same puts each in both halves of a register.
  Values loadScales(Pointer panel, int64_t block) const {
    int64_t bytes = layout.getScaleBlockBytes(), count = bytes / kChunkBytes;
    Pointer first = panel + (layout.getScalesOffset() + block * bytes);
    return builder.loadMatrices(first +
                                    builder.getLane() / 8 % count * kChunkBytes,
                                count, /*transpose=*/true);
  }

  Value twice(int64_t half) const { return builder.int32(half << 16 | half); }
  Value asPair(Value bits) const {
    return LLVM::BitcastOp::create(builder, pairType, bits);
  }

  /// A nibble in the last places of a power of two is already a float, so no
  /// conversion is needed. An f16 has room for the next nibble too, which
  /// counts in ones under a power that is 16 times smaller.
  Value decode(Value nibbles, int64_t reg, Value scale, Value offset) const {
    int64_t shift = layout.format == OperandFormat::F16 ? reg % 2 * 4 : 0;
    int64_t base = layout.getCodeBase() - (shift << 10);
    Value bits = arith::ShRUIOp::create(builder, nibbles,
                                        builder.int32(4 * reg - shift));
    bits = builder.maskAndSet(bits, twice(0xf << shift), twice(base));
    offset = asPair(offset);
    if (shift)
      offset =
          builder.subtract(offset, builder.floatConstant(pairType, 1024 - 64));
    Value codes = builder.subtract(asPair(bits), offset);
    return LLVM::BitcastOp::create(builder, builder.getI32Type(),
                                   builder.multiply(codes, asPair(scale)));
  }

  VectorType pairType;
};

/// A weight that the model computes, read where it lies. If it has contiguous
/// features of 16 bits it stays that way in shared memory, and `ldmatrix`
/// transposes it.
class StridedWeightLoader : public WeightLoader {
public:
  explicit StridedWeightLoader(const MatmulBlock &block)
      : builder(block.builder), layout(getFragmentLayout(block.op)),
        firstFeature(block.firstFeature),
        tileFeatures(block.tile.getFeatures()) {
    OpOperand &operand = MaskedMatmulOp(block.op).getWeightMutable();
    weight = {block.getRow(operand, builder.index(0)), block.sizes.features,
              block.sizes.depth,
              block.getStride(operand, block.sizes.loops.features),
              block.getStride(operand, block.sizes.loops.reduction)};
    transposed =
        layout.getElementBytes() == 2 && weight.transpose().hasContiguousRows();
  }

  void copySlice(Int slice, Pointer stage) const override {
    Int column = slice * layout.getPanelDepth();
    if (transposed)
      getTile(stage).fill(weight.transpose(), column, firstFeature);
    else
      getTile(stage).fill(weight, firstFeature, column);
  }

  void load(Pointer stage, Int feature, int64_t step,
            WeightFragment &fragment) const override {
    Int column = builder.index(step * layout.getFragmentDepth());
    fragment.values =
        transposed
            ? getTile(stage).load(column, feature, MatrixOrder::RowMajor,
                                  /*transpose=*/true)
            : getTile(stage).load(feature, column, MatrixOrder::ColumnMajor);
    if (layout.format == OperandFormat::TF32)
      fragment.values = builder.roundToTF32(fragment.values);
  }

private:
  SharedTile getTile(Pointer stage) const {
    if (transposed)
      return {builder, stage, layout.getPanelDepth(), tileFeatures};
    return {builder, stage, tileFeatures, layout.getPanelDepth(),
            layout.getElementBytes()};
  }

  DeviceBuilder &builder;
  FragmentLayout layout;
  Int firstFeature;
  int64_t tileFeatures;
  /// Features by depth.
  GlobalMatrix weight;
  bool transposed;
};
} // namespace

std::unique_ptr<WeightLoader> WeightLoader::create(const MatmulBlock &block) {
  RankedTensorType type = MaskedMatmulOp(block.op).getWeight().getType();
  if (!isa_and_present<PackedAttr>(type.getEncoding()))
    return std::make_unique<StridedWeightLoader>(block);
  if (getFragmentLayout(block.op).spqr)
    return createSpQRWeightLoader(block);
  if (getFragmentLayout(block.op).scaleDepth)
    return std::make_unique<DecodingWeightLoader>(block);
  return std::make_unique<PackedWeightLoader>(block);
}
