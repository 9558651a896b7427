//===- MatmulParts.h - The parts of a tensor-core product -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Only operand A of `mma` can be sparse, so the weight takes that place and a
// block computes the transposed product: features by tokens. The main loop is
// the same for every kind of weight and every epilogue.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H

#include "DeviceBuilder.h"
#include "sparse-opt/Codegen/Common/Kernel.h"
#include "sparse-opt/Compression/Fragments.h"

namespace mlir::asp {

/// The sizes of a product, with the loops of each role merged into one.
struct MatmulSizes {
  MatmulSizes(CodeBuilder &builder, const KernelArguments &arguments,
              MaskedMatmulOp op);

  MatmulLoops loops;
  SmallVector<Int> loopSizes;
  Int batches, tokens, features, depth;
};

/// The tile of a product that one block computes.
struct MatmulBlock {
  DeviceBuilder &builder;
  const KernelArguments &arguments;
  MaskedMatmulOp op;
  GPUTileAttr tile;
  MatmulSizes sizes;
  Int batch, firstToken, firstFeature;

  /// The address of an operand at this block's batch and the given token.
  Pointer getRow(OpOperand &operand, Int token) const;
  /// The stride of an operand in a role that has at most one loop.
  Int getStride(OpOperand &operand, ArrayRef<unsigned> loop) const;
};

/// Marks a product whose weight is packed as 4-bit codes. Its value is the
/// layout's `scaleDepth`.
inline constexpr StringLiteral kScaleDepthAttrName = "asp.scale_depth";

/// The format in which tensor cores take the operands of `op`, if they can.
std::optional<sparse_opt::OperandFormat> getOperandFormat(MaskedMatmulOp op);

/// How the frozen weight of a scheduled product is packed. Any other weight
/// takes as much shared memory as a dense one that is packed.
sparse_opt::FragmentLayout getFragmentLayout(MaskedMatmulOp op);

/// Brings the block's weights to registers, by way of shared memory, a slice as
/// deep as a panel at a time.
class WeightLoader {
public:
  static std::unique_ptr<WeightLoader> create(const MatmulBlock &block);
  virtual ~WeightLoader() = default;

  /// Has the block start to copy a slice to `stage`.
  virtual void copySlice(Int slice, Pointer stage) const = 0;
  /// Has the warp load the `step`th fragment of the 16 features from `feature`.
  virtual Values loadFragment(Pointer stage, Int feature,
                              int64_t step) const = 0;
  /// Likewise for the register with its metadata, if the weight is sparse.
  virtual Value loadMetadata(Pointer stage, Int feature, int64_t step) const {
    return {};
  }
};

/// The part of a tile that a warp computes. It is a grid of `mma` results, 16
/// features by 8 tokens each, with the features running fastest.
struct WarpTile {
  explicit WarpTile(const MatmulBlock &block);

  /// Relative to the block's tile.
  Int firstFeature, firstToken;
  int64_t featureFragments, tokenFragments;
};

/// The shared memory that `emitMainLoop` needs.
int64_t getMainLoopBytes(MaskedMatmulOp op, GPUTileAttr tile);
/// Runs the reduction, and returns four sums for each result of the warp's
/// grid.
Values emitMainLoop(const MatmulBlock &block);

/// The shared memory that `emitResults` needs. It may overlap the main loop's.
int64_t getResultBytes(GPUTileAttr tile);
/// Applies the epilogue to the warps' sums, and stores the block's results.
void emitResults(const MatmulBlock &block, ValueRange sums);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_MATMULPARTS_H
