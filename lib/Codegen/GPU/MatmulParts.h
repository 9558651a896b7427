//===- MatmulParts.h - The parts of a tensor-core product -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Only operand A of `mma` and `wgmma` can be sparse, so the weight takes that
// place and a block computes the transposed product: features by tokens. Both
// take A from registers in one layout and leave their sums in another, so
// either main loop serves every kind of weight and every epilogue.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H

#include "Generators.h"

namespace mlir::asp {

/// The format in which tensor cores take the operands of `op`, if they can.
std::optional<sparse_opt::OperandFormat> getOperandFormat(MaskedMatmulOp op);

/// The sizes and the format of `op`, which must have one. It counts as frozen
/// if its weight is packed.
GPUProduct describeProduct(MaskedMatmulOp op, StringRef chip);

/// The layout that the schedule of `op` gives its weight.
sparse_opt::FragmentLayout getFragmentLayout(MaskedMatmulOp op);

/// The sizes of a product, with the loops of each role merged into one.
struct MatmulSizes {
  MatmulSizes(CodeBuilder &builder, const KernelArguments &arguments,
              MaskedMatmulOp op);

  MatmulLoops loops;
  SmallVector<Int> loopSizes;
  Int batches, tokens, features, depth;
};

/// The tile of a product that a block is working on.
struct MatmulBlock {
  DeviceBuilder &builder;
  const KernelArguments &arguments;
  MaskedMatmulOp op;
  GPUTileAttr tile;
  const TileResources &resources;
  MatmulSizes sizes;
  Int batch, firstToken, firstFeature;
  /// Its position in its cluster, or else among the splits of its tile.
  Int rank;
  /// Its part of the reduction, which is never empty.
  Int firstSlice, numSlices;

  /// The address of an operand at this block's batch and the given token.
  Pointer getRow(OpOperand &operand, Int token) const;
  /// The stride of an operand in a role that has at most one loop.
  Int getStride(OpOperand &operand, ArrayRef<unsigned> loop) const;
};

/// A thread's registers for 16 features and one step of a slice.
struct WeightFragment {
  /// Operand A.
  Values values;
  /// What the loader keeps for later steps of the slice.
  Values held;
};

/// Brings the block's weights to registers, by way of shared memory, a slice as
/// deep as a panel at a time. A new format of weights needs only a loader.
class WeightLoader {
public:
  static std::unique_ptr<WeightLoader> create(const MatmulBlock &block);
  virtual ~WeightLoader() = default;

  /// Has the warp get ready to load the fragments of a tile.
  virtual void start() const {}
  /// Has the block start to copy a slice to `stage`.
  virtual void copySlice(Int slice, Pointer stage) const = 0;
  /// Where a packed weight has the very bytes that `copySlice` puts in a stage.
  virtual Pointer getPackedSlice(Int slice) const {
    llvm_unreachable("the weight is not packed");
  }
  /// Has the warp load the `step`th fragment of the 16 features from `feature`.
  /// Except in step zero, `fragment` comes from the step before.
  virtual void load(Pointer stage, Int feature, int64_t step,
                    WeightFragment &fragment) const = 0;
  /// Likewise for the register with its metadata, if the weight is sparse. It
  /// serves a step for each selector.
  virtual Value loadMetadata(Pointer stage, Int feature, int64_t step) const {
    llvm_unreachable("the weight is not sparse");
  }
};

/// The part of a tile that a warp computes. It is a grid of `mma` results, 16
/// features by 8 tokens each, with the features running fastest. A main loop
/// gives four sums for each.
struct WarpTile {
  explicit WarpTile(const MatmulBlock &block);

  /// Relative to the block's tile.
  Int firstFeature, firstToken;
  int64_t featureFragments, tokenFragments;
};

/// Runs the reduction of an `mma` tile, and returns the warp's sums.
Values emitMainLoop(const MatmulBlock &block);

/// Calls its argument for each tile that a block takes, which hands some values
/// from one tile to the next.
using TileWalk = function_ref<void(
    ValueRange initial, function_ref<Values(const MatmulBlock &, ValueRange)>)>;

/// Runs the reductions of a block of `wgmma` tiles, and stores their results.
/// `tensorMap` describes the activations, in boxes of the tokens of a tile that
/// each block of a cluster copies.
void emitWarpgroupBlock(DeviceBuilder &builder, GPUTileAttr tile,
                        const TileResources &resources, Value tensorMap,
                        TileWalk walkTiles);

/// Has the workers apply the epilogue to their sums, and store the results. If
/// the tile has splits they are a cluster, whose other threads must meet two
/// cluster barriers.
void emitResults(const MatmulBlock &block, ValueRange sums);

/// Likewise for splits that meet in global memory. `partials` has room for the
/// sums of each, and `counter` is zero before and after.
void emitResults(const MatmulBlock &block, ValueRange sums, Pointer partials,
                 Pointer counter);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H
