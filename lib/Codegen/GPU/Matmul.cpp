//===- Matmul.cpp - Products on tensor cores ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "MatmulParts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

MatmulSizes::MatmulSizes(CodeBuilder &builder, const KernelArguments &arguments,
                         MaskedMatmulOp op)
    : loops(op.classifyLoops()), loopSizes(arguments.getLoopSizes()),
      batches(builder.product(selectLoops(loopSizes, loops.batch))),
      tokens(builder.product(selectLoops(loopSizes, loops.tokens))),
      features(builder.product(selectLoops(loopSizes, loops.features))),
      depth(builder.product(selectLoops(loopSizes, loops.reduction))) {}

/// Whether `map` has `loops` side by side and in order.
static bool areAdjacent(AffineMap map, ArrayRef<unsigned> loops) {
  auto dims = llvm::map_to_vector(loops, [&](unsigned loop) {
    return getAffineDimExpr(loop, map.getContext());
  });
  ArrayRef<AffineExpr> results = map.getResults();
  return !std::ranges::search(results, dims).empty();
}

Pointer MatmulBlock::getRow(OpOperand &operand, Int token) const {
  AffineMap map = MaskedMatmulOp(op).getMatchingIndexingMap(&operand);
  StridedView view = arguments.getView(operand);
  auto advance = [&](ArrayRef<unsigned> loops, Int linear) {
    // Division is slow on a GPU, and most operands need none.
    if (areAdjacent(map, loops))
      view.data = view.data + linear * view.strides[loops.back()];
    else if (!loops.empty())
      view.data = view.at(
          loops,
          builder.delinearize(linear, selectLoops(sizes.loopSizes, loops)));
  };
  advance(sizes.loops.batch, batch);
  advance(sizes.loops.tokens, token);
  return view.data;
}

Int MatmulBlock::getStride(OpOperand &operand, ArrayRef<unsigned> loop) const {
  return loop.empty() ? builder.index(0)
                      : arguments.getView(operand).strides[loop.front()];
}

WarpTile::WarpTile(const MatmulBlock &block)
    : featureFragments(block.tile.getWarpFeatures() / 16),
      tokenFragments(block.tile.getWarpTokens() / 8) {
  GPUTileAttr tile = block.tile;
  Int warp = block.builder.getWarp();
  int64_t featureWarps = tile.getFeatures() / tile.getWarpFeatures();
  firstFeature = warp % featureWarps * tile.getWarpFeatures();
  firstToken = warp / featureWarps * tile.getWarpTokens();
}

namespace {
class MatmulGenerator : public Generator {
public:
  MatmulGenerator(MaskedMatmulOp op, GPUTileAttr tile)
      : op(op), schedule(cast<GPUScheduleAttr>(op.getScheduleAttr())),
        tile(tile) {}

  std::string getSuffix() const override {
    return llvm::formatv("_{0}x{1}", tile.getFeatures(), tile.getTokens());
  }
  int64_t getNumThreads() const override {
    return tile.getNumWarps() * kWarpSize;
  }
  int64_t getSharedBytes() const override {
    return std::max(getMainLoopBytes(op, tile), getResultBytes(tile));
  }

  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const override {
    MatmulSizes sizes(builder, arguments, op);
    return builder.product({sizes.batches,
                            sizes.tokens.ceilDiv(tile.getTokens()),
                            sizes.features.ceilDiv(tile.getFeatures())});
  }

  Value isPreferred(CodeBuilder &builder,
                    const KernelArguments &arguments) const override {
    Value filled = builder.index(tile.getTokens() / 2) <
                   MatmulSizes(builder, arguments, op).tokens;
    Value busy = builder.index(schedule.getMinBlocks()) <
                 countBlocks(builder, arguments) + 1;
    return arith::AndIOp::create(builder, filled, busy);
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int index) const override {
    MatmulBlock block{builder, arguments, op, tile,
                      MatmulSizes(builder, arguments, op)};
    place(block, index);
    emitResults(block, emitMainLoop(block));
  }

private:
  /// Walks the features in bands of a few token tiles, so that the blocks that
  /// run together share both operands in the second-level cache.
  void place(MatmulBlock &block, Int index) const {
    constexpr int64_t kBand = 8;
    Int tokenTiles = block.sizes.tokens.ceilDiv(tile.getTokens());
    Int featureTiles = block.sizes.features.ceilDiv(tile.getFeatures());
    SmallVector<Int> position = block.builder.delinearize(
        index, {block.sizes.batches, tokenTiles * featureTiles});
    if (block.sizes.loops.batch.empty())
      position = {block.builder.index(0), index};

    Int bandStart = position[1] / (featureTiles * kBand) * kBand;
    Int inBand = position[1] - bandStart * featureTiles;
    Int height = (tokenTiles - bandStart).min(kBand);
    block.batch = position[0];
    block.firstToken = (bandStart + inBand % height) * tile.getTokens();
    block.firstFeature = inBand / height * tile.getFeatures();
  }

  MaskedMatmulOp op;
  GPUScheduleAttr schedule;
  GPUTileAttr tile;
};
} // namespace

std::unique_ptr<Generator> mlir::asp::createMatmulGenerator(MaskedMatmulOp op,
                                                            GPUTileAttr tile) {
  return std::make_unique<MatmulGenerator>(op, tile);
}
