//===- MatmulResults.cpp - The epilogue of a product ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Tensor cores leave a thread with neighbouring tokens, but the result has
// neighbouring features side by side. So the sums cross memory, and the block
// then walks the rows of its tile with coalesced loads and stores. That is also
// where the splits of a reduction are added, always in the order of their
// ranks.
//
//===----------------------------------------------------------------------===//

#include "HopperInstructions.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/Common/Payload.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Where the sums of some of a tile's tokens are, a row for each token.
struct SumRows {
  /// The first row of each split.
  SmallVector<Pointer> splits;
  int64_t pitch;
  /// Relative to the tile.
  Int firstToken;
  int64_t numTokens;
};

/// Neighbouring results of one token, with all that their epilogue reads.
struct Piece {
  Value sum;
  Values extras;
  Pointer result;
};
} // namespace

/// Stores `sums`, which are those of whole columns of the warp's grid.
static void shareSums(const MatmulBlock &block, ValueRange sums, Pointer rows,
                      int64_t pitch) {
  WarpTile warp(block);
  Int lane = block.builder.getLane();
  Pointer first = rows + (warp.firstToken + lane % 4 * 2) * pitch +
                  (warp.firstFeature + lane / 4);
  for (auto [position, sum] : llvm::enumerate(sums)) {
    int64_t fragment = position / 4, element = position % 4;
    int64_t token = fragment / warp.featureFragments * 8 + element % 2;
    int64_t feature = fragment % warp.featureFragments * 16 + element / 2 * 8;
    (first + (token * pitch + feature)).store(sum);
  }
}

static Value addSplits(DeviceBuilder &builder, const SumRows &rows, Int offset,
                       int64_t width) {
  Value sum;
  for (Pointer first : rows.splits) {
    Value part =
        width == 1
            ? (first + offset).load()
            : (first + offset).load(width, /*mask=*/{}, width * sizeof(float));
    if (!sum)
      sum = part;
    else if (first.getElementType().isInteger())
      sum = arith::AddIOp::create(builder, sum, part);
    else
      sum = builder.add(sum, part);
  }
  return sum;
}

static Piece loadPiece(const MatmulBlock &block, const SumRows &rows, Int row,
                       Int column, const PayloadPosition &position) {
  DeviceBuilder &builder = block.builder;
  MaskedMatmulOp op = block.op;
  Int token = block.firstToken + rows.firstToken + row,
      feature = block.firstFeature + column;
  auto getStride = [&](OpOperand &operand) {
    return block.getStride(operand, block.sizes.loops.features);
  };
  auto getAddress = [&](OpOperand &operand) {
    return block.getRow(operand, token) + feature * getStride(operand);
  };

  Piece piece;
  piece.sum = addSplits(builder, rows, row * rows.pitch + column,
                        std::max<int64_t>(position.lanes, 1));
  for (OpOperand &extra : op.getExtrasMutable())
    piece.extras.push_back(
        loadLanes(builder, getAddress(extra), getStride(extra), position));
  piece.result = getAddress(op.getInitMutable());
  return piece;
}

/// Stores the results of `rows`, or the block's share of them if `numBlocks`
/// work on them together.
static void storeRows(const MatmulBlock &block, const SumRows &rows,
                      int64_t numBlocks = 1) {
  DeviceBuilder &builder = block.builder;
  MaskedMatmulOp op = block.op;
  int64_t width = 1;
  if (op.getEpilogue().empty() || isVectorizable(op.getEpilogue().front()))
    width = chooseVectorWidth(
        block.sizes.features.getConstant().value_or(ShapedType::kDynamic));
  PayloadPosition position;
  if (width > 1) {
    position.lanes = width;
    position.laneLoop = block.sizes.loops.features.front();
  }

  // Threads lie side by side along a row, and then take turns at rows.
  int64_t across =
      std::min(builder.getNumThreads(), block.tile.getFeatures() / width);
  int64_t down = builder.getNumThreads() / across, step = numBlocks * down;
  Int firstRow = builder.getThread() / across + block.rank % numBlocks * down;
  Int numRows = (block.sizes.tokens - block.firstToken - rows.firstToken)
                    .min(rows.numTokens);
  Int numPieces = (numRows - firstRow).max(0).ceilDiv(step);

  // A thread loads a few pieces before it stores any, so that it waits for
  // global memory once for them all.
  int64_t perRound = std::clamp<int64_t>(
      std::min(rows.numTokens / step, 16 / std::ssize(rows.splits)), 1, 4);
  auto storeRounds = [&](Int column, Int begin, Int end, int64_t count) {
    builder.rolledLoop(begin, end, [&](Int round) {
      SmallVector<Piece> pieces;
      for (int64_t each = 0; each < count; ++each)
        pieces.push_back(loadPiece(block, rows,
                                   firstRow + (round * count + each) * step,
                                   column, position));
      for (const Piece &piece : pieces) {
        Value result = emitEpilogue(builder, block.arguments, op, piece.sum,
                                    piece.extras, position);
        piece.result.store(width > 1 ? builder.splat(result, width) : result);
      }
    });
  };
  auto storeColumn = [&](Int column) {
    builder.when(block.firstFeature + column < block.sizes.features, [&] {
      Int numRounds = numPieces / perRound;
      storeRounds(column, builder.index(0), numRounds, perRound);
      if (perRound > 1)
        storeRounds(column, numRounds * perRound, numPieces, 1);
    });
  };
  builder.rolledLoop(
      builder.index(0),
      builder.index(block.tile.getFeatures() / width / across), [&](Int turn) {
        storeColumn((turn * across + builder.getThread() % across) * width);
      });
}

void mlir::asp::emitResults(const MatmulBlock &block, ValueRange sums) {
  DeviceBuilder &builder = block.builder;
  const TileResources &resources = block.resources;
  Pointer own =
      (builder.getShared() + resources.resultOffset).as(sums.front().getType());
  SumRows rows{
      {}, resources.resultPitch, builder.index(0), resources.resultTokens};

  if (resources.splitsInCluster) {
    builder.barrier();
    shareSums(block, sums, own, rows.pitch);
    hopper::clusterBarrier(builder);
    for (int64_t rank = 0; rank < block.tile.getSplits(); ++rank)
      rows.splits.push_back(hopper::inBlock(builder, own, builder.index(rank)));
    storeRows(block, rows, block.tile.getSplits());
    // A block's shared memory lasts only as long as the block.
    return hopper::clusterBarrier(builder);
  }

  // Registers have no addresses, so each batch of tokens has its own stores.
  rows.splits = {own};
  int64_t numBatches = block.tile.getTokens() / rows.numTokens;
  int64_t sumsPerBatch = std::ssize(sums) / numBatches;
  auto storeBatch = [&](Int batch) {
    builder.barrier();
    for (int64_t each = 0; each < numBatches; ++each)
      builder.when(batch.equals(each), [&] {
        shareSums(block, sums.slice(each * sumsPerBatch, sumsPerBatch), own,
                  rows.pitch);
      });
    builder.barrier();
    rows.firstToken = batch * rows.numTokens;
    storeRows(block, rows);
  };
  if (numBatches == 1)
    return storeBatch(builder.index(0));
  Int numRows = block.sizes.tokens - block.firstToken;
  builder.rolledLoop(builder.index(0),
                     numRows.ceilDiv(rows.numTokens).min(numBatches),
                     storeBatch);
}

void mlir::asp::emitResults(const MatmulBlock &block, ValueRange sums,
                            Pointer partials, Pointer counter) {
  DeviceBuilder &builder = block.builder;
  GPUTileAttr tile = block.tile;
  SumRows rows{{}, tile.getFeatures(), builder.index(0), tile.getTokens()};
  int64_t sumsPerSplit = rows.pitch * rows.numTokens;
  for (int64_t rank = 0; rank < tile.getSplits(); ++rank)
    rows.splits.push_back(partials + rank * sumsPerSplit);
  shareSums(block, sums, partials + block.rank * sumsPerSplit, rows.pitch);

  // Whichever split ends last adds them all, so none has to wait for another.
  Pointer earlier = builder.getShared().as(builder.getI32Type());
  builder.barrier();
  builder.when(builder.getThread().equals(0), [&] {
    earlier.store(builder.countArrival(counter, tile.getSplits()));
  });
  builder.barrier();
  builder.when(builder.wrap(earlier.load()).equals(tile.getSplits() - 1),
               [&] { storeRows(block, rows); });
}
