//===- MatmulResults.cpp - The epilogue of a product ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Tensor cores leave a thread with neighbouring tokens, but the result has
// neighbouring features side by side. So the sums cross shared memory, and the
// block then walks the rows of its tile with coalesced loads and stores.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/Common/Payload.h"

using namespace mlir;
using namespace mlir::asp;

/// The words from one token's sums to the next. With this padding, the four
/// tokens by eight features that a warp stores at once cover all banks.
static int64_t getRowPitch(GPUTileAttr tile) { return tile.getFeatures() + 4; }

int64_t mlir::asp::getResultBytes(GPUTileAttr tile) {
  return tile.getTokens() * getRowPitch(tile) * sizeof(uint32_t);
}

static void shareSums(const MatmulBlock &block, ValueRange sums, Pointer rows) {
  DeviceBuilder &builder = block.builder;
  WarpTile warp(block);
  int64_t pitch = getRowPitch(block.tile);
  Int lane = builder.getLane();
  Pointer first = rows + (warp.firstToken + lane % 4 * 2) * pitch +
                  (warp.firstFeature + lane / 4);
  for (auto [position, sum] : llvm::enumerate(sums)) {
    int64_t fragment = position / 4, element = position % 4;
    int64_t token = fragment / warp.featureFragments * 8 + element % 2;
    int64_t feature = fragment % warp.featureFragments * 16 + element / 2 * 8;
    (first + (token * pitch + feature)).store(sum);
  }
}

namespace {
/// Neighbouring results of one token, with all that their epilogue reads.
struct Piece {
  Value valid, sum;
  Values extras;
  Pointer result;
};
} // namespace

/// Loads the `index`th piece of the tile. One beyond the product's edge is not
/// valid, and loads the extras of one that is.
static Piece loadPiece(const MatmulBlock &block, Pointer rows, Int index,
                       const PayloadPosition &position) {
  DeviceBuilder &builder = block.builder;
  MaskedMatmulOp op = block.op;
  int64_t width = std::max<int64_t>(position.lanes, 1);
  int64_t piecesPerRow = block.tile.getFeatures() / width;
  Int row = index / piecesPerRow, column = index % piecesPerRow * width;
  Int token = block.firstToken + row, feature = block.firstFeature + column;

  Piece piece;
  piece.valid =
      builder.both(token < block.sizes.tokens, feature < block.sizes.features);
  piece.sum =
      loadLanes(builder, rows + (row * getRowPitch(block.tile) + column),
                builder.index(1), position);

  token = token.min(block.sizes.tokens - 1);
  feature = feature.min(block.sizes.features / width * width - width);
  auto getStride = [&](OpOperand &operand) {
    return block.getStride(operand, block.sizes.loops.features);
  };
  auto getAddress = [&](OpOperand &operand) {
    return block.getRow(operand, token) + feature * getStride(operand);
  };
  for (OpOperand &extra : op.getExtrasMutable())
    piece.extras.push_back(
        loadLanes(builder, getAddress(extra), getStride(extra), position));
  piece.result = getAddress(op.getInitMutable());
  return piece;
}

void mlir::asp::emitResults(const MatmulBlock &block, ValueRange sums) {
  DeviceBuilder &builder = block.builder;
  MaskedMatmulOp op = block.op;
  GPUTileAttr tile = block.tile;
  Pointer rows = builder.getShared().as(op.getAccumulatorType());
  builder.barrier();
  shareSums(block, sums, rows);
  builder.barrier();

  int64_t width = 1;
  if (op.getEpilogue().empty() || isVectorizable(op.getEpilogue().front()))
    width = chooseVectorWidth(
        block.sizes.features.getConstant().value_or(ShapedType::kDynamic));
  PayloadPosition position;
  if (width > 1) {
    position.lanes = width;
    position.laneLoop = block.sizes.loops.features.front();
  }

  // A thread loads a few pieces before it stores any, so that it waits for
  // global memory once for them all.
  int64_t piecesPerRow = tile.getFeatures() / width;
  int64_t piecesPerRound =
      std::min(4 * builder.getNumThreads(), tile.getTokens() * piecesPerRow);
  Int numRows = (block.sizes.tokens - block.firstToken).min(tile.getTokens());
  builder.loop(
      builder.index(0), numRows * piecesPerRow, piecesPerRound, [&](Int first) {
        SmallVector<Piece> pieces;
        builder.distribute(piecesPerRound, [&](int64_t offset) {
          Int index = first + builder.getThread() + offset;
          pieces.push_back(loadPiece(block, rows, index, position));
        });
        for (const Piece &piece : pieces) {
          builder.when(piece.valid, [&] {
            Value result = emitEpilogue(builder, block.arguments, op, piece.sum,
                                        piece.extras, position);
            piece.result.store(width > 1 ? builder.splat(result, width)
                                         : result);
          });
        }
      });
}
