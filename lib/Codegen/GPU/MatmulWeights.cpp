//===- MatmulWeights.cpp - How weights reach the tensor cores -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatmulParts.h"
#include "SharedTile.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;

FragmentLayout mlir::asp::getFragmentLayout(GPUScheduleAttr schedule) {
  FragmentLayout layout{schedule.getSparse()};
  for (GPUTileAttr tile : schedule.getTiles())
    layout.rowMultiple = std::max(layout.rowMultiple, tile.getFeatures());
  return layout;
}

namespace {
/// A frozen weight, dense or 2:4, that `packFragments` has laid out and padded.
class PackedWeightLoader : public WeightLoader {
public:
  explicit PackedWeightLoader(const MatmulBlock &block)
      : builder(block.builder) {
    MaskedMatmulOp op = block.op;
    layout = getFragmentLayout(cast<GPUScheduleAttr>(op.getScheduleAttr()));
    sliceBytes = layout.getSliceBytes(*block.sizes.features.getConstant());
    stageBytes = block.tile.getFeatures() / FragmentLayout::kPanelRows *
                 layout.getPanelBytes();
    int64_t numSlices =
        FragmentLayout::getNumSlices(*block.sizes.depth.getConstant());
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
        getPanel(stage, feature) + step * FragmentLayout::kFragmentBytes, 4);
  }

  Value loadMetadata(Pointer stage, Int feature) const override {
    if (!layout.sparse)
      return {};
    return loadRegisters(getPanel(stage, feature) + layout.getMetadataOffset(),
                         1)
        .front();
  }

private:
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

/// A weight that the model computes, read where it lies. If its features are
/// contiguous it stays that way in shared memory, and `ldmatrix` transposes it.
class StridedWeightLoader : public WeightLoader {
public:
  explicit StridedWeightLoader(const MatmulBlock &block)
      : builder(block.builder), firstFeature(block.firstFeature),
        tileFeatures(block.tile.getFeatures()) {
    OpOperand &operand = MaskedMatmulOp(block.op).getWeightMutable();
    weight = {block.getRow(operand, builder.index(0)), block.sizes.features,
              block.sizes.depth,
              block.getStride(operand, block.sizes.loops.features),
              block.getStride(operand, block.sizes.loops.reduction)};
    transposed = weight.transpose().hasContiguousRows();
  }

  void copySlice(Int slice, Pointer stage) const override {
    Int column = slice * FragmentLayout::kPanelDepth;
    if (transposed)
      getTile(stage).fill(weight.transpose(), column, firstFeature);
    else
      getTile(stage).fill(weight, firstFeature, column);
  }

  Values loadFragment(Pointer stage, Int feature, int64_t step) const override {
    Int column = builder.index(step * FragmentLayout().getFragmentDepth());
    if (transposed)
      return getTile(stage).load(column, feature, MatrixOrder::RowMajor,
                                 /*transpose=*/true);
    return getTile(stage).load(feature, column, MatrixOrder::ColumnMajor);
  }

private:
  SharedTile getTile(Pointer stage) const {
    if (transposed)
      return {builder, stage, FragmentLayout::kPanelDepth, tileFeatures};
    return {builder, stage, tileFeatures, FragmentLayout::kPanelDepth};
  }

  DeviceBuilder &builder;
  Int firstFeature;
  int64_t tileFeatures;
  /// Features by depth.
  GlobalMatrix weight;
  bool transposed;
};
} // namespace

std::unique_ptr<WeightLoader> WeightLoader::create(const MatmulBlock &block) {
  RankedTensorType type = MaskedMatmulOp(block.op).getWeight().getType();
  if (isa_and_present<PackedAttr>(type.getEncoding()))
    return std::make_unique<PackedWeightLoader>(block);
  return std::make_unique<StridedWeightLoader>(block);
}
