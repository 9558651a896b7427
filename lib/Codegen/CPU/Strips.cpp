//===- Strips.cpp - Products with a feature in each lane ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// For each slice of the reduction, a task lays out the activations of its few
// tokens in the first-level cache, and streams the weights past them, a strip
// at a time. Nothing is transposed and no lane idles at one token, but picking
// the activations of a sparse weight takes a shuffle for each product.
//
//===----------------------------------------------------------------------===//

#include "Patches.h"
#include "Product.h"
#include "Schedule.h"
#include "StripDecoder.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::StripLayout;

static constexpr int64_t kMaxChunkFeatures = 1024;
/// Rows of sums are a cache line longer, or they would all share a cache set.
static constexpr int64_t kSumsStride = kMaxChunkFeatures + 16;
/// With up to this many tokens, memory sets the speed. A core reads it faster
/// in several streams than in one.
static constexpr int64_t kMaxStreamingTokens = 4, kStreams = 4;

namespace {
class StripGenerator : public ProductGenerator {
public:
  StripGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                 const Context &context)
      : ProductGenerator(op, context, schedule.getTokens(), kMaxChunkFeatures),
        maxTokens(schedule.getTokens()), layout(getStripLayout(schedule, op)),
        decoder(StripDecoder::create(b, schedule, layout,
                                     op->hasAttr(kExactActivationsAttr))) {
    lanes = schedule.getLanes();
  }

private:
  void emitTile(Int tile) override {
    firstToken = tile * maxTokens;
    tokens = (numTokens - firstToken).min(maxTokens);
    Int height = b.index(maxTokens);
    SmallVector<int64_t> heights = getHeights();
    for (int64_t candidate : llvm::reverse(heights))
      height = b.wrap(b.createOrFold<arith::SelectOp>(
          tokens < candidate + 1, b.index(candidate), height));

    sums = b.allocate(op.getAccumulatorType(), maxTokens * kSumsStride);
    blocks =
        b.allocate(b.getI8Type(), layout.sliceDepth / decoder->getBlockDepth() *
                                      decoder->getBlockStride());
    Pointer rows = getRows();
    startSums(height);
    b.loop(b.index(0), numColumns, layout.sliceDepth, [&](Int firstColumn) {
      Int columns = (numColumns - firstColumn).min(layout.sliceDepth);
      prepareSlice(height, rows + firstColumn, columns);
      for (int64_t candidate : heights)
        b.when(height.equals(candidate),
               [&] { multiplySlice(candidate, firstColumn, columns); });
    });
    forEachToken([&](Int token, ArrayRef<Int> coordinates) {
      emitResults(token, coordinates,
                  sums + (token - firstToken) * kSumsStride);
    });
  }

  void forEachToken(function_ref<void(Int, ArrayRef<Int>)> body) {
    forEachPoint(b, firstToken, firstToken + tokens,
                 selectLoops(sizes, loops.tokens), body);
  }

  /// The numbers of tokens that the inner loop is specialised for, ascending. A
  /// tile takes the first that holds it, and repeats its last token.
  SmallVector<int64_t> getHeights() const {
    SmallVector<int64_t> heights;
    for (int64_t height = 1; height < maxTokens; height *= 2)
      heights.push_back(height);
    heights.push_back(maxTokens);
    return heights;
  }

  /// The strips come last, after any packing for another kernel.
  Pointer getWeights() {
    return arguments.getBuffer(op.getWeight()).data.as(b.getI8Type()) +
           (b.index(packed.getBytes()) -
            (numBatches - batch) * layout.getBytes());
  }

  void startSums(Int height) {
    Type type = sums.getElementType();
    b.loop(b.index(0), chunkFeatures, lanes, [&](Int feature) {
      Value start =
          layout.getRecordsOffset() != 0
              ? (getWeights().as(type) + firstFeature + feature).load(lanes)
              : b.floatConstant(VectorType::get(lanes, type), 0.0);
      b.loop(b.index(0), height, 1, [&](Int token) {
        (sums + token * kSumsStride + feature).store(start);
      });
    });
  }

  /// The activations of the tile's tokens, one row after another.
  Pointer getRows() {
    Pointer input = arguments.getView(op.getInputMutable())
                        .at(loops.batch, batchCoordinates);
    if (!isConvolution(op))
      return input + firstToken * numColumns;
    Pointer patches =
        b.allocate(input.getElementType(), maxTokens * layout.columns);
    forEachToken([&](Int token, ArrayRef<Int> coordinates) {
      copyPatch(b, arguments, op, coordinates,
                patches + (token - firstToken) * numColumns);
    });
    return patches;
  }

  void prepareSlice(Int height, Pointer rows, Int columns) {
    int64_t depth = decoder->getBlockDepth();
    int64_t recordDepth = layout.getRecordDepth();
    b.loop(b.index(0), height, 1, [&](Int token) {
      Pointer row = rows + token.min(tokens - 1) * numColumns;
      auto prepare = [&](Int column, Value mask) {
        decoder->prepare(blocks + column / depth * decoder->getBlockStride() +
                             token * decoder->getBlockBytes(),
                         (row + column).load(depth, mask));
      };
      Int whole = columns - columns % depth;
      b.loop(b.index(0), whole, depth,
             [&](Int column) { prepare(column, {}); });
      if (layout.columns % recordDepth != 0)
        b.loop(whole, columns.ceilDiv(recordDepth) * recordDepth, depth,
               [&](Int column) {
                 prepare(column, b.laneMask(depth, (columns - column).max(0)));
               });
    });
  }

  void multiplySlice(int64_t height, Int firstColumn, Int columns) {
    int64_t recordDepth = layout.getRecordDepth();
    int64_t recordStride =
        recordDepth / decoder->getBlockDepth() * decoder->getBlockStride();
    Int numRecords = columns.ceilDiv(recordDepth);
    Pointer slice = getWeights() + layout.getRecordsOffset() +
                    firstColumn / recordDepth *
                        (layout.getNumStrips() * layout.getRecordBytes());

    // Applies the records in `[begin, end)` of one of the chunk's strips.
    auto multiply = [&](Int strip, Int begin, Int end) {
      Pointer records = slice + (firstFeature / lanes + strip) * numRecords *
                                    layout.getRecordBytes();
      auto getSums = [&](int64_t token) {
        return sums + strip * lanes + token * kSumsStride;
      };
      Values tile;
      for (int64_t token = 0; token < height; ++token)
        tile.push_back(getSums(token).load(lanes));
      tile = b.loop(begin, end, 1, tile, [&](Int record, ValueRange carried) {
        return decoder->multiply(records + record * layout.getRecordBytes(),
                                 blocks + record * recordStride, carried);
      });
      for (auto [token, sum] : llvm::enumerate(tile))
        getSums(token).store(sum);
    };

    Int strips = chunkFeatures.ceilDiv(lanes);
    if (height > kMaxStreamingTokens)
      return b.loop(b.index(0), strips, 1, [&](Int strip) {
        multiply(strip, b.index(0), numRecords);
      });

    // Strips that lie far apart take turns, a record at a time.
    Int distance = strips.ceilDiv(kStreams);
    b.loop(b.index(0), distance, 1, [&](Int first) {
      Int streams = (strips - first).ceilDiv(distance);
      b.loop(b.index(0), numRecords, 1, [&](Int record) {
        b.loop(b.index(0), streams, 1, [&](Int stream) {
          multiply(first + stream * distance, record, record + 1);
        });
      });
    });
  }

  int64_t maxTokens;
  StripLayout layout;
  std::unique_ptr<StripDecoder> decoder;

  // The current task.
  Int firstToken, tokens;
  Pointer sums, blocks;
};
} // namespace

std::unique_ptr<ProductGenerator>
cpu::createStripGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                          const TaskGenerator::Context &context) {
  return std::make_unique<StripGenerator>(op, schedule, context);
}
