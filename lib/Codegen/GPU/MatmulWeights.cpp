//===- MatmulWeights.cpp - How weights reach the tensor cores -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatmulParts.h"
#include "SharedTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

std::optional<OperandFormat> mlir::asp::getOperandFormat(MaskedMatmulOp op) {
  Type type = getElementTypeOrSelf(op.getInput());
  if (type.isF16())
    return OperandFormat::F16;
  if (type.isBF16())
    return OperandFormat::BF16;
  if (type.isF32() && op.getTf32())
    return OperandFormat::TF32;
  if (op.isQuantized())
    return type.isInteger() ? OperandFormat::I8 : OperandFormat::F8E4M3;
  return std::nullopt;
}

FragmentLayout mlir::asp::getFragmentLayout(MaskedMatmulOp op) {
  auto schedule = cast<GPUScheduleAttr>(op.getScheduleAttr());
  FragmentLayout layout{*getOperandFormat(op), schedule.getSparse()};
  if (auto depth = op->getAttrOfType<IntegerAttr>(kScaleDepthAttrName))
    layout.scaleDepth = depth.getInt();
  for (GPUTileAttr tile : schedule.getTiles())
    layout.rowMultiple = std::max(layout.rowMultiple, tile.getFeatures());
  return layout;
}

namespace {
/// A frozen weight, dense or sparse, that `packFragments` has laid out and
/// padded.
class PackedWeightLoader : public WeightLoader {
public:
  explicit PackedWeightLoader(const MatmulBlock &block)
      : builder(block.builder), layout(getFragmentLayout(block.op)) {
    MaskedMatmulOp op = block.op;
    sliceBytes = layout.getSliceBytes(*block.sizes.features.getConstant());
    stageBytes = block.tile.getFeatures() / FragmentLayout::kPanelRows *
                 layout.getPanelBytes();
    int64_t numSlices = layout.getNumSlices(*block.sizes.depth.getConstant());
    Pointer bytes =
        block.arguments.getBuffer(op.getWeight()).data.as(builder.getI8Type());
    firstSlice = getPanel(bytes + block.batch * (numSlices * sliceBytes),
                          block.firstFeature);
  }

  void copySlice(Int slice, Pointer stage) const override {
    Int own = builder.getThread() * kChunkBytes;
    Pointer from = firstSlice + own + slice * sliceBytes, to = stage + own;
    builder.distribute(stageBytes / kChunkBytes, [&](int64_t first) {
      int64_t offset = first * kChunkBytes;
      builder.copyAsync(to + offset, from + offset, kChunkBytes);
    });
  }

  Values loadFragment(Pointer stage, Int feature, int64_t step) const override {
    return loadRegisters(
        getPanel(stage, feature) + step * layout.getFragmentBytes(),
        layout.getFragmentBytes() / FragmentLayout::kRegisterBytes);
  }

  Value loadMetadata(Pointer stage, Int feature, int64_t step) const override {
    int64_t offset =
        layout.getMetadataOffset() +
        step / layout.getNumSelectors() * FragmentLayout::kRegisterBytes;
    return loadRegisters(getPanel(stage, feature) + offset, 1).front();
  }

protected:
  /// Plain loads would do, but LLVM sinks those to the iteration that uses
  /// them.
  Values loadRegisters(Pointer first, int64_t count) const {
    return builder.loadMatrices(
        first + builder.getLane() % (8 * count) * kChunkBytes, count);
  }

  Pointer getPanel(Pointer slice, Int feature) const {
    return slice +
           feature / FragmentLayout::kPanelRows * layout.getPanelBytes();
  }

  DeviceBuilder &builder;
  FragmentLayout layout;
  int64_t sliceBytes, stageBytes;
  Pointer firstSlice;
};

/// A packed weight of 4-bit codes, which become 16-bit floats only in
/// registers.
class DecodingWeightLoader : public PackedWeightLoader {
public:
  explicit DecodingWeightLoader(const MatmulBlock &block)
      : PackedWeightLoader(block),
        pairType(VectorType::get(
            2, getElementTypeOrSelf(MaskedMatmulOp(block.op).getInput()))) {}

  Values loadFragment(Pointer stage, Int feature, int64_t step) const override {
    Value nibbles =
        PackedWeightLoader::loadFragment(stage, feature, step).front();
    Values scaling = loadScales(stage, feature, step);
    Values fragment;
    for (int64_t reg = 0; reg < 4; ++reg)
      fragment.push_back(
          decode(nibbles, reg, scaling[reg % 2], scaling[2 + reg % 2]));
    return fragment;
  }

private:
  /// The scales of the lane's two rows, and then their offsets. Transposing a
  /// matrix whose rows are all the same puts each in both halves of a register.
  Values loadScales(Pointer stage, Int feature, int64_t step) const {
    int64_t block = step * layout.getFragmentDepth() / layout.scaleDepth;
    Pointer first =
        getPanel(stage, feature) +
        (layout.getScalesOffset() + block * FragmentLayout::kScaleBlockBytes);
    return builder.loadMatrices(first + builder.getLane() / 8 * kChunkBytes,
                                /*count=*/4, /*transpose=*/true);
  }

  /// A nibble in the last places of a power of two is already a float, so no
  /// conversion is needed.
  Value decode(Value nibbles, int64_t reg, Value scale, Value offset) const {
    auto twice = [&](int64_t half) { return builder.int32(half << 16 | half); };
    auto asPair = [&](Value bits) -> Value {
      return LLVM::BitcastOp::create(builder, pairType, bits);
    };
    Value bits =
        arith::ShRUIOp::create(builder, nibbles, builder.int32(4 * reg));
    bits = arith::AndIOp::create(builder, bits, twice(0xf));
    bits = arith::OrIOp::create(builder, bits, twice(layout.getCodeBase()));
    Value codes = builder.subtract(asPair(bits), asPair(offset));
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

  Values loadFragment(Pointer stage, Int feature, int64_t step) const override {
    Int column = builder.index(step * layout.getFragmentDepth());
    if (transposed)
      return getTile(stage).load(column, feature, MatrixOrder::RowMajor,
                                 /*transpose=*/true);
    Values fragment =
        getTile(stage).load(feature, column, MatrixOrder::ColumnMajor);
    return layout.format == OperandFormat::TF32 ? builder.roundToTF32(fragment)
                                                : fragment;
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
  if (getFragmentLayout(block.op).scaleDepth)
    return std::make_unique<DecodingWeightLoader>(block);
  return std::make_unique<PackedWeightLoader>(block);
}
