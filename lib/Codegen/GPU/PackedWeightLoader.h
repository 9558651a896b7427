//===- PackedWeightLoader.h - Loads a packed weight -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_PACKEDWEIGHTLOADER_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_PACKEDWEIGHTLOADER_H

#include "MatmulParts.h"

namespace mlir::asp {

/// A frozen weight, dense or sparse, that `packFragments` has laid out and
/// padded.
class PackedWeightLoader : public WeightLoader {
public:
  explicit PackedWeightLoader(const MatmulBlock &block)
      : builder(block.builder), layout(getFragmentLayout(block.op)) {
    MaskedMatmulOp op = block.op;
    sliceBytes = layout.getSliceBytes(*block.sizes.features.getConstant());
    stageBytes = block.resources.weightBytes;
    int64_t numSlices = layout.getNumSlices(*block.sizes.depth.getConstant());
    Pointer bytes =
        block.arguments.getBuffer(op.getWeight()).data.as(builder.getI8Type());
    firstSlice = getPanel(bytes + block.batch * (numSlices * sliceBytes),
                          block.firstFeature);
  }

  void copySlice(Int slice, Pointer stage) const override {
    Int own = builder.getThread() * kChunkBytes;
    Pointer from = getPackedSlice(slice) + own, to = stage + own;
    builder.distribute(stageBytes / kChunkBytes, [&](int64_t first) {
      int64_t offset = first * kChunkBytes;
      builder.copyAsync(to + offset, from + offset, kChunkBytes);
    });
  }

  Pointer getPackedSlice(Int slice) const override {
    return firstSlice + slice * sliceBytes;
  }

  void load(Pointer stage, Int feature, int64_t step,
            WeightFragment &fragment) const override {
    fragment.values = loadRegisters(
        getPanel(stage, feature) + step * layout.getFragmentBytes(), 4);
  }

  Value loadMetadata(Pointer stage, Int feature, int64_t step) const override {
    int64_t offset = layout.getMetadataOffset() +
                     step / layout.getNumSelectors() *
                         sparse_opt::FragmentLayout::kRegisterBytes;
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
    return slice + feature / sparse_opt::FragmentLayout::kPanelRows *
                       layout.getPanelBytes();
  }

  DeviceBuilder &builder;
  sparse_opt::FragmentLayout layout;
  int64_t sliceBytes, stageBytes;
  Pointer firstSlice;
};

std::unique_ptr<WeightLoader> createSpQRWeightLoader(const MatmulBlock &block);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_PACKEDWEIGHTLOADER_H
