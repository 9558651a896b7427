//===- SpQR.cpp - Products with an SpQR weight ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Lanes are features. For each slice of the reduction, a task rounds its
// tokens' activations to 16-bit integers and streams the weight past them. The
// sum for a group is `scale * (Σ code * x - zero * Σ x)`, so codes are never
// converted. Each block's outliers follow it, with lanes over tokens.
//
//===----------------------------------------------------------------------===//

#include "Product.h"
#include "StripDecoder.h"
#include "sparse-opt/Compression/SpQRStrips.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::spqr::CodePairs;
using sparse_opt::spqr::kBits;
using sparse_opt::spqr::kMaxCode;
using sparse_opt::spqr::kTileSize;
using Layout = sparse_opt::spqr::StripLayout;

static constexpr int64_t kMaxChunkFeatures = 1024;
/// Rows of sums are a cache line longer, or they would all share a cache set.
static constexpr int64_t kSumsStride = kMaxChunkFeatures + 16;
static constexpr int64_t kSliceRecords =
    Layout::kSliceDepth / Layout::kRecordDepth;
/// The vectors of integer sums that the innermost loop holds.
static constexpr int64_t kTileSums = 8;
/// The grids of a record.
static constexpr int64_t kGrids = 4;

namespace {
/// One token's activations for one record.
struct Activations {
  int16_t codes[Layout::kRecordDepth];
  float scale;
  /// Of the codes of each group.
  float sums[2];
};

/// What a strip has of one tile, in registers.
struct DecodedGroup {
  Values steps;
  Value scale, negatedZero;
};

class SpQRGenerator : public ProductGenerator {
public:
  SpQRGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                const Context &context)
      : ProductGenerator(op, context, schedule.getTokens(), kMaxChunkFeatures),
        unit(b, {schedule.getInstructions(), schedule.getLanes()}),
        layout{*numFeatures.getConstant(), *numColumns.getConstant()},
        maxTokens(schedule.getTokens()), f32(b.getF32Type()) {
    static_assert(kChunkMultiple % kTileSize == 0);
    lanes = schedule.getLanes();
  }

private:
  void emitTile(Int tile) override {
    firstToken = tile * maxTokens;
    Int count = (numTokens - firstToken).min(maxTokens);
    int64_t maxWidth = llvm::PowerOf2Ceil(maxTokens);
    sums = b.allocate(f32, maxWidth * kSumsStride);
    rounded = b.allocate(b.getI8Type(),
                         kSliceRecords * maxWidth * sizeof(Activations));
    grids = b.allocate(f32, kSliceRecords * 2 * kGrids);
    panel = b.allocate(f32, Layout::kSliceDepth * maxWidth);
    outlierSums = b.allocate(f32, kMaxChunkFeatures * maxWidth);

    b.when(count.equals(1), [&] { emitSums(b.index(1), 1); });
    if (maxTokens > 1)
      b.when(b.index(1) < count, [&] { emitSums(count, maxWidth); });
    b.loop(b.index(0), count, 1, [&](Int token) {
      emitResults(firstToken + token, sums + token * kSumsStride);
    });
  }

  void emitSums(Int numTileTokens, int64_t panelWidth) {
    width = panelWidth;
    height = std::min(width, kTileSums * lanes / kTileSize);
    tokens = numTileTokens.ceilDiv(height) * height;
    Int bands = chunkFeatures.ceilDiv(kTileSize);
    b.loop(b.index(0), tokens, 1, [&](Int token) {
      clear(sums + token * kSumsStride, bands * kTileSize);
    });
    clear(outlierSums, bands * (kTileSize * width));
    b.when(tokens < width,
           [&] { clear(panel, b.index(Layout::kSliceDepth * width)); });

    b.loop(b.index(0), b.index(layout.getNumSlices()), 1, [&](Int slice) {
      Int firstColumn = slice * Layout::kSliceDepth;
      Int columns = (numColumns - firstColumn).min(Layout::kSliceDepth);
      prepareSlice(numTileTokens, firstColumn, columns);
      b.loop(b.index(0), bands, 1, [&](Int band) {
        multiplyBlock(slice, band, columns.ceilDiv(Layout::kRecordDepth));
        addOutliers(slice, band);
      });
    });

    b.loop(b.index(0), bands * kTileSize, lanes, [&](Int feature) {
      b.loop(b.index(0), tokens, 1, [&](Int token) {
        Pointer first = outlierSums + feature * width + token;
        Values terms;
        for (int64_t lane = 0; lane < lanes; ++lane)
          terms.push_back((first + lane * width).load());
        Pointer sum = sums + token * kSumsStride + feature;
        sum.store(arith::AddFOp::create(
            b, sum.load(lanes),
            vector::FromElementsOp::create(b, unit.getType(f32), terms)));
      });
    });
  }

  void clear(Pointer first, Int count) {
    b.loop(b.index(0), count, lanes, [&](Int offset) {
      (first + offset).store(b.floatConstant(unit.getType(f32), 0.0));
    });
  }

  Pointer getWeights() {
    return arguments.getBuffer(op.getWeight()).data.as(b.getI8Type());
  }

  Pointer getActivations(Int record, Int token) {
    return rounded + (record * tokens + token) * sizeof(Activations);
  }

  void prepareSlice(Int numTileTokens, Int firstColumn, Int columns) {
    Pointer input = arguments.getBuffer(op.getInput()).data;
    b.loop(b.index(0), tokens, 1, [&](Int token) {
      // Spare tokens repeat the last.
      Pointer row = input +
                    (firstToken + token.min(numTileTokens - 1)) * numColumns +
                    firstColumn;
      forEachVector(
          b, columns, Layout::kRecordDepth, [&](Int column, Value mask) {
            prepareRecord(getActivations(column / Layout::kRecordDepth, token),
                          (row + column).load(Layout::kRecordDepth, mask));
          });
      b.loop(b.index(0), columns, 1, [&](Int column) {
        (panel + column * width + token)
            .store(b.castFloat((row + column).load(), f32));
      });
    });
  }

  void prepareRecord(Pointer record, Value values) {
    auto [codes, scale] = roundToIntegers(b, values, b.getI16Type());
    record.as(b.getI16Type()).store(codes);
    (record + offsetof(Activations, scale)).as(f32).store(scale);
    for (int64_t side : {0, 1}) {
      Value group = vector::ShuffleOp::create(
          b, codes, codes,
          llvm::to_vector(llvm::seq(side * kTileSize, (side + 1) * kTileSize)));
      Value sum = vector::ReductionOp::create(
          b, vector::CombiningKind::ADD,
          arith::ExtSIOp::create(b, VectorType::get(kTileSize, b.getI32Type()),
                                 group));
      ((record + offsetof(Activations, sums)).as(f32) + side)
          .store(arith::SIToFPOp::create(b, f32, sum));
    }
  }

  /// Turns each grid into a factor and a term. The factor allows for a code
  /// that is left where it lies in its word, and zero points change sign.
  void convertStatistics(Pointer statistics, Int numRecords) {
    auto constant = [&](ArrayRef<float> values) {
      return arith::ConstantOp::create(b, b.getF32VectorAttr(values));
    };
    constexpr float kStep = 1 << kBits;
    b.loop(b.index(0), numRecords * (2 * kGrids), 2 * kGrids, [&](Int offset) {
      auto load = [&](int64_t first) {
        return b.castFloat(
            (statistics.as(b.getF16Type()) + offset + first).load(kGrids), f32);
      };
      Value scales =
          arith::MulFOp::create(b, load(0), constant({-1, 1, -1, 1}));
      (grids + offset)
          .store(arith::MulFOp::create(
              b, scales,
              constant({-1, -1 / kStep, -1 / (kStep * kStep),
                        -1 / (kStep * kStep * kStep)})));
      (grids + offset + kGrids)
          .store(arith::MulFOp::create(b, scales, load(kGrids)));
    });
  }

  /// `bits` bits from `shift` on of each half of a lane, moved to `place`.
  Value extract(Value halves, int shift, int bits, int place = 0) {
    Type i16 = b.getI16Type();
    Value moved = b.createOrFold<arith::ShRUIOp>(
        halves, unit.constant(i16, shift - place));
    return arith::AndIOp::create(
        b, moved, unit.constant(i16, ((1 << bits) - 1) << place));
  }

  Value decodeStep(Pointer record, int64_t row, int64_t step) {
    auto load = [&](int64_t index) {
      return (record.as(b.getI16Type()) + 2 * (index * kTileSize + row))
          .load(2 * lanes);
    };
    if (step + 1 < CodePairs::kSize)
      return extract(load(step / CodePairs::kPerWord),
                     CodePairs::kShifts[step % CodePairs::kPerWord], kBits);
    Value codes = extract(load(0), CodePairs::kSpareBit, 1);
    for (int bit = 1; bit < kBits; ++bit)
      codes = arith::OrIOp::create(
          b, codes, extract(load(bit), CodePairs::kSpareBit, 1, bit));
    return codes;
  }

  DecodedGroup decodeGroup(Pointer record, Pointer recordGrids, int64_t row,
                           int64_t side) {
    Type i32 = b.getI32Type();
    Value groupCodes = arith::ExtUIOp::create(
        b, unit.getType(i32),
        ((record + offsetof(Layout::Record, groupCodes)).as(b.getI16Type()) +
         row)
            .load(lanes));
    auto decode = [&](int64_t grid) -> Value {
      Value code = arith::AndIOp::create(
          b, groupCodes, unit.constant(i32, kMaxCode << (kBits * grid)));
      return vector::FMAOp::create(
          b, arith::SIToFPOp::create(b, unit.getType(f32), code),
          unit.repeat(recordGrids + grid, 1),
          unit.repeat(recordGrids + (kGrids + grid), 1));
    };
    DecodedGroup group = {{}, decode(2 * side), decode(2 * side + 1)};
    for (int64_t step = 0; step < CodePairs::kSize / 2; ++step)
      group.steps.push_back(
          decodeStep(record, row, side * CodePairs::kSize / 2 + step));
    return group;
  }

  /// Applies one side of a record to `height` tokens from `first`. Each loaded
  /// activation serves all strips.
  void multiplyGroups(ArrayRef<DecodedGroup> strips, Int record, int64_t side,
                      Int band, Int first) {
    Values dots(height * strips.size(), unit.constant(b.getI32Type(), 0));
    Pointer activations = getActivations(record, first);
    for (int64_t step = 0; step < CodePairs::kSize / 2; ++step)
      for (int64_t token = 0; token < height; ++token) {
        Pointer codes =
            (activations + token * sizeof(Activations)).as(b.getI16Type());
        Value pair = unit.repeat(codes + (side * kTileSize + 2 * step), 2);
        for (auto [strip, group] : llvm::enumerate(strips)) {
          Value &dot = dots[token * strips.size() + strip];
          dot = unit.dotHalves(dot, group.steps[step], pair);
        }
      }

    for (int64_t token = 0; token < height; ++token) {
      auto repeat = [&](size_t offset) {
        return unit.repeat(
            (activations + (token * sizeof(Activations) + offset)).as(f32), 1);
      };
      Value total = repeat(offsetof(Activations, sums) + side * sizeof(float));
      Value scale = repeat(offsetof(Activations, scale));
      for (auto [strip, group] : llvm::enumerate(strips)) {
        Value centred = vector::FMAOp::create(
            b, group.negatedZero, total,
            arith::SIToFPOp::create(b, unit.getType(f32),
                                    dots[token * strips.size() + strip]));
        Pointer sum = sums + first * kSumsStride + band * kTileSize +
                      (token * kSumsStride + strip * lanes);
        sum.store(vector::FMAOp::create(
            b, arith::MulFOp::create(b, group.scale, scale), centred,
            sum.load(lanes)));
      }
    }
  }

  void multiplyBlock(Int slice, Int band, Int numRecords) {
    // The processor's own prefetcher stops at the end of each page.
    constexpr int64_t kPrefetchBytes = 2048;
    Pointer block =
        getWeights() + (slice * (kSliceRecords * layout.getNumBands()) +
                        (firstFeature / kTileSize + band) * numRecords) *
                           Layout::kBytesPerRecord;
    convertStatistics(block, numRecords);
    Pointer records = block + numRecords * sizeof(Layout::Statistics);
    b.loop(b.index(0), numRecords, 1, [&](Int index) {
      prefetch(b, block + index * Layout::kBytesPerRecord + kPrefetchBytes,
               Layout::kBytesPerRecord);
      for (int64_t side : {0, 1}) {
        SmallVector<DecodedGroup> strips;
        for (int64_t row = 0; row < kTileSize; row += lanes)
          strips.push_back(decodeGroup(records + index * sizeof(Layout::Record),
                                       grids + index * (2 * kGrids), row,
                                       side));
        b.loop(b.index(0), tokens, height, [&](Int first) {
          multiplyGroups(strips, index, side, band, first);
        });
      }
    });
  }

  void addOutliers(Int slice, Int band) {
    Type i32 = b.getI32Type();
    auto toIndex = [&](Value word) {
      return b.wrap(word).cast(b.getIndexType());
    };
    Pointer range =
        (getWeights() + layout.getIndexOffset()).as(i32) +
        (slice * layout.getNumBands() + firstFeature / kTileSize + band);
    Pointer outliers = (getWeights() + layout.getOutliersOffset()).as(i32);
    // A damaged index must not lead beyond the weight.
    int64_t count = (packed.getBytes() - layout.getOutliersOffset()) /
                    int64_t{sizeof(int32_t)};
    b.loop(
        toIndex(range.load()), toIndex((range + 1).load()).min(count), 1,
        [&](Int index) {
          Int word = b.wrap((outliers + index).load());
          auto mask = [&](int64_t bits) {
            return b.wrap(arith::AndIOp::create(b, word, word.constant(bits)));
          };
          constexpr int64_t kPlaces = 1 << Layout::kPlaceBits;
          Value value = arith::BitcastOp::create(b, f32, mask(-kPlaces));
          Int column = toIndex(mask(Layout::kSliceDepth - 1));
          Int row = toIndex(mask(kPlaces - 1)) / Layout::kSliceDepth;
          Pointer sum = outlierSums + band * (kTileSize * width) + row * width;
          sum.store(vector::FMAOp::create(b, b.splat(value, width),
                                          (panel + column * width).load(width),
                                          sum.load(width)));
        });
  }

  VectorUnit unit;
  Layout layout;
  int64_t maxTokens;
  Type f32;

  // The current task.
  Int firstToken, tokens;
  /// A row for each token.
  Pointer sums;
  /// The slice's `Activations`, and the converted statistics of a block.
  Pointer rounded, grids;
  /// For outliers: rows of `width` tokens, one for each column of the slice and
  /// one for each feature.
  Pointer panel, outlierSums;
  int64_t width = 0;
  /// The tokens in registers at a time, which divide `tokens`.
  int64_t height = 0;
};
} // namespace

std::unique_ptr<ProductGenerator>
cpu::createSpQRGenerator(MaskedMatmulOp op, CPUStripsAttr schedule,
                         const TaskGenerator::Context &context) {
  return std::make_unique<SpQRGenerator>(op, schedule, context);
}
