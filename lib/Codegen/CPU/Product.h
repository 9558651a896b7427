//===- Product.h - What the kernels for products share ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task computes one tile of tokens by one chunk of features. A main loop
// leaves the sums in memory, and the epilogue turns them into results.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_PRODUCT_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_PRODUCT_H

#include "Tasks.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp::cpu {

class ProductGenerator : public TaskGenerator {
public:
  /// Chunks start at multiples of this many features.
  static constexpr int64_t kChunkMultiple = 32;

  /// A task has at most `tileTokens` tokens and `maxChunkFeatures` features.
  ProductGenerator(MaskedMatmulOp op, const Context &context,
                   int64_t tileTokens, int64_t maxChunkFeatures);

  Int getNumTokens() const { return numTokens; }
  Int countTasks() final { return numBatches * numTiles * numChunks; }
  void emitTask(Int task) final;

protected:
  /// Emits the current task, given which tile of tokens it has.
  virtual void emitTile(Int tile) = 0;

  /// Runs the epilogue on one token's sums for the chunk.
  void emitResults(Int token, Pointer sums);
  void emitResults(Int token, ArrayRef<Int> tokenCoordinates, Pointer sums);

  /// The stride along a group of at most one loop.
  Int getStride(const StridedView &view, ArrayRef<unsigned> group) {
    return group.empty() ? b.index(0) : view.strides[group.front()];
  }

  MaskedMatmulOp op;
  /// Null unless the weight is packed.
  PackedAttr packed;
  MatmulLoops loops;
  SmallVector<Int> sizes;
  int64_t maxChunkFeatures;
  Int numBatches, numTokens, numFeatures, numColumns;

  // The current task.
  Int batch, firstFeature, chunkFeatures;
  SmallVector<Int> batchCoordinates;

private:
  Int countChunks();
  Int getChunkStart(Int chunk);

  Int numTiles, numChunks;
};

/// The kernel whose lanes are tokens.
std::unique_ptr<ProductGenerator>
createPanelGenerator(MaskedMatmulOp op, CPUScheduleAttr schedule,
                     const TaskGenerator::Context &context);

/// The kernel whose lanes are features.
std::unique_ptr<ProductGenerator>
createStripGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                     const TaskGenerator::Context &context);

/// The same for an SpQR weight.
std::unique_ptr<ProductGenerator>
createSpQRGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                    const TaskGenerator::Context &context);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_PRODUCT_H
