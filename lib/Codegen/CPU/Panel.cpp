//===- Panel.cpp - Matrices whose lanes are tokens ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Panel.h"

#include "Tasks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::PairLayout;

/// Every instruction set shuffles cheaply within groups of four lanes.
static constexpr int64_t kStrip = 4;
/// How many bytes ahead packed weights are fetched. The processor's own
/// prefetcher stops at the end of each page.
static constexpr int64_t kWeightLookahead = 2048;

PanelEmitter::PanelEmitter(CodeBuilder &builder, int64_t lanes,
                           int64_t maxVectors, Int numTokens, Int panel)
    : b(builder), lanes(lanes), maxVectors(maxVectors),
      width(lanes * maxVectors) {
  Int total = numTokens.ceilDiv(lanes);
  Int panels = countPanels(numTokens, lanes, maxVectors).max(1);
  Int first = panel * total / panels;
  vectors = (panel + 1) * total / panels - first;
  tokens = {first * lanes, (vectors * lanes).min(numTokens - first * lanes)};
}

VectorType PanelEmitter::getVectorType() const {
  return VectorType::get(lanes, b.getF32Type());
}

Pointer PanelEmitter::allocate(int64_t rows) const {
  return b.allocate(b.getF32Type(), llvm::alignTo(rows, lanes) * width);
}

Value PanelEmitter::load(Pointer address) const {
  return address.load(lanes, /*mask=*/{}, lanes * sizeof(float));
}

void PanelEmitter::store(Pointer address, Value vector) const {
  address.store(vector, /*mask=*/{}, lanes * sizeof(float));
}

void PanelEmitter::forEachVector(function_ref<void(Int)> body) const {
  b.loop(b.index(0), vectors * lanes, lanes, body);
}

void PanelEmitter::fill(Pointer panel, Int beginRow, Int endRow,
                        double value) const {
  b.loop(beginRow, endRow, 1, [&](Int row) {
    for (int64_t offset = 0; offset < width; offset += lanes)
      store(getRow(panel, row) + offset,
            b.floatConstant(getVectorType(), value));
  });
}

void PanelEmitter::switchOnVectors(function_ref<void(int64_t)> body) const {
  for (int64_t count = maxVectors; count > 0; --count)
    b.when(vectors.equals(count), [&] { body(count); });
}

//===----------------------------------------------------------------------===//
// Transposition
//===----------------------------------------------------------------------===//

static Value concatenate(CodeBuilder &b, ArrayRef<Value> pieces) {
  if (pieces.size() == 1)
    return pieces.front();
  Value low = concatenate(b, pieces.take_front(pieces.size() / 2));
  Value high = concatenate(b, pieces.drop_front(pieces.size() / 2));
  int64_t lanes = 2 * cast<VectorType>(low.getType()).getNumElements();
  return vector::ShuffleOp::create(b, low, high,
                                   llvm::to_vector(llvm::seq(lanes)));
}

/// Turns a strip of four elements from each of `lanes` rows into four vectors.
static Values transposeStrips(CodeBuilder &b, int64_t lanes,
                              function_ref<Value(int64_t row)> loadStrip) {
  // Joining strips as they are loaded leaves a 4x4 transpose in each group.
  Values rows;
  for (int64_t row = 0; row < kStrip; ++row) {
    Values pieces;
    for (int64_t group = 0; group < lanes; group += kStrip)
      pieces.push_back(loadStrip(group + row));
    rows.push_back(b.castFloat(concatenate(b, pieces), b.getF32Type()));
  }

  auto shuffle = [&](Value lhs, Value rhs, std::array<int64_t, kStrip> picks) {
    SmallVector<int64_t> mask;
    for (int64_t group = 0; group < lanes; group += kStrip)
      for (int64_t pick : picks)
        mask.push_back(pick / kStrip * lanes + group + pick % kStrip);
    return vector::ShuffleOp::create(b, lhs, rhs, mask);
  };
  Values columns;
  for (int64_t half : {0, 2}) {
    std::array<int64_t, kStrip> interleave = {half, half + 4, half + 1,
                                              half + 5};
    Value top = shuffle(rows[0], rows[1], interleave);
    Value bottom = shuffle(rows[2], rows[3], interleave);
    columns.push_back(shuffle(top, bottom, {0, 1, 4, 5}));
    columns.push_back(shuffle(top, bottom, {2, 3, 6, 7}));
  }
  return columns;
}

void PanelEmitter::pack(Pointer panel, Pointer source, Int tokenStride,
                        Int columns) const {
  forEachVector([&](Int offset) {
    SmallVector<Pointer> rows;
    for (int64_t lane = 0; lane < lanes; ++lane)
      rows.push_back(source +
                     (tokens.first + (offset + lane).min(tokens.count - 1)) *
                         tokenStride);
    cpu::forEachVector(b, columns, kStrip, [&](Int column, Value mask) {
      Values transposed = transposeStrips(b, lanes, [&](int64_t row) {
        return (rows[row] + column).load(kStrip, mask);
      });
      for (auto [index, vector] : llvm::enumerate(transposed))
        store(getRow(panel, column) + offset + index * width, vector);
    });
  });
}

void PanelEmitter::unpack(Pointer panel, Int rows, int64_t maxRows,
                          function_ref<void(Int, Pointer)> use) const {
  int64_t stride = llvm::alignTo(maxRows, lanes);
  Pointer strip = b.allocate(b.getF32Type(), kStrip * stride);
  fill(panel, rows, rows.ceilDiv(lanes) * lanes, 0.0);
  b.loop(b.index(0), tokens.count, kStrip, [&](Int first) {
    b.loop(b.index(0), rows, lanes, [&](Int row) {
      Values transposed = transposeStrips(b, lanes, [&](int64_t lane) {
        return (getRow(panel, row) + first + lane * width).load(kStrip);
      });
      for (auto [index, vector] : llvm::enumerate(transposed))
        store(strip + row + index * stride, vector);
    });
    b.loop(b.index(0), (tokens.count - first).min(kStrip), 1, [&](Int token) {
      use(tokens.first + first + token, strip + token * stride);
    });
  });
}

void PanelEmitter::prefetchWhileMultiplying(Pointer source, Int tokenStride,
                                            Int columns) {
  upcoming = {source, tokenStride, columns};
}

void PanelEmitter::prefetch(Int pair) const {
  constexpr int64_t kBytesPerPair = 256;
  if (!upcoming)
    return;
  int64_t count =
      kBytesPerPair / getElementBytes(upcoming->source.getElementType());
  Int token = pair % width;
  Int column = pair / width * count;
  b.when(arith::AndIOp::create(b, token < tokens.count,
                               column < upcoming->columns),
         [&] {
           cpu::prefetch(b,
                         upcoming->source +
                             (tokens.first + token) * upcoming->tokenStride +
                             column,
                         count);
         });
}

//===----------------------------------------------------------------------===//
// Multiplication
//===----------------------------------------------------------------------===//

/// Two rows of sums, held in registers while weights are applied to them.
class PanelEmitter::SumTile {
public:
  /// What each of the two rows adds at one step: a weight times a panel's row.
  struct Step {
    std::array<Value, 2> weights;
    std::array<Pointer, 2> rows;
  };

  SumTile(const PanelEmitter &panels, int64_t vectors)
      : panels(panels), b(panels.b), vectors(vectors) {
    // A narrow tile has too few sums to hide the latency of a multiply-add, so
    // its steps take turns on several copies.
    int64_t copies = llvm::bit_floor<uint64_t>(
        std::min(panels.maxVectors / vectors, PairLayout::kStepMultiple));
    sums.assign(copies * 2 * vectors,
                b.floatConstant(panels.getVectorType(), 0.0));
  }

  /// Applies `unroll` steps for each `stride` in `[begin, end)`.
  void accumulate(Int begin, Int end, int64_t stride, int64_t unroll,
                  function_ref<Step(Int first, int64_t offset)> getStep) {
    sums = b.loop(begin, end, stride, sums, [&](Int first, ValueRange carried) {
      Values next = carried;
      for (int64_t offset = 0; offset < unroll; ++offset)
        apply(getStep(first, offset),
              MutableArrayRef(next).slice(offset * 2 * vectors % next.size(),
                                          2 * vectors));
      return next;
    });
  }

  /// Earlier sums are added last, so that no multiply-add waits for them.
  void store(std::array<Pointer, 2> rows, Value overwrite) {
    for (size_t i = 2 * vectors; i < sums.size(); ++i) {
      Value &sum = sums[i % (2 * vectors)];
      sum = arith::AddFOp::create(b, sum, sums[i]);
    }
    auto storeAll = [&](bool add) {
      for (int64_t i = 0; i < 2 * vectors; ++i) {
        Pointer address = rows[i / vectors] + i % vectors * panels.lanes;
        panels.store(address, add ? arith::AddFOp::create(b, sums[i],
                                                          panels.load(address))
                                  : sums[i]);
      }
    };
    b.when(overwrite, [&] { storeAll(false); });
    b.when(b.wrap(overwrite).equals(0), [&] { storeAll(true); });
  }

private:
  void apply(const Step &step, MutableArrayRef<Value> copy) {
    std::array<Value, 2> weights;
    for (int side : {0, 1})
      weights[side] = b.splat(b.castFloat(step.weights[side], b.getF32Type()),
                              panels.lanes);
    bool shared = step.rows[0].getAddress() == step.rows[1].getAddress();
    for (int64_t i = 0; i < vectors; ++i) {
      Value activations;
      for (int side : {0, 1}) {
        if (side == 0 || !shared)
          activations = panels.load(step.rows[side] + i * panels.lanes);
        Value &sum = copy[side * vectors + i];
        sum = vector::FMAOp::create(b, weights[side], activations, sum);
      }
    }
  }

  const PanelEmitter &panels;
  CodeBuilder &b;
  int64_t vectors;
  Values sums;
};

void PanelEmitter::multiply(Pointer sums, Value overwrite,
                            const StridedWeights &weights, Int rows,
                            Int columns, Pointer panel) const {
  constexpr int64_t kUnroll = PairLayout::kStepMultiple;
  switchOnVectors([&](int64_t count) {
    b.loop(b.index(0), rows.ceilDiv(2), 1, [&](Int pair) {
      // A last row with no partner stands in for it too.
      Pointer first = weights.data + pair * weights.pairStride;
      Pointer second = first + (rows - pair * 2 - 1).min(1) * weights.rowStride;
      auto getStep = [&](Int column, int64_t offset) {
        auto loadWeight = [&](Pointer row) {
          return (row + column * weights.columnStride +
                  weights.columnStride * offset)
              .load();
        };
        if (weights.isStream && offset == 0)
          cpu::prefetch(
              b,
              (first + column * weights.columnStride).as(b.getI8Type()) +
                  kWeightLookahead,
              1);
        Pointer row = getRow(panel, column) + offset * width;
        return SumTile::Step{{loadWeight(first), loadWeight(second)},
                             {row, row}};
      };

      prefetch(pair);
      SumTile tile(*this, count);
      Int rest = columns % kUnroll;
      tile.accumulate(b.index(0), columns - rest, kUnroll, kUnroll, getStep);
      if (rest.getConstant() != 0)
        tile.accumulate(columns - rest, columns, 1, 1, getStep);
      Pointer row = getRow(sums, pair * 2);
      tile.store({row, row + width}, overwrite);
    });
  });
}

void PanelEmitter::multiplySparse(Pointer sums, Value overwrite,
                                  Pointer records, const PairLayout &layout,
                                  Int rows, Pointer panel) const {
  using Trailer = PairLayout::Trailer;
  switchOnVectors([&](int64_t count) {
    b.loop(b.index(0), rows.ceilDiv(2), 1, [&](Int pair) {
      Pointer record = records + pair * layout.getRecordBytes();
      Pointer values = record.as(b.getF32Type());
      Pointer columns = record + layout.getColumnsOffset();
      Pointer trailer = record + layout.getTrailerOffset();
      auto getStep = [&](Int first, int64_t offset, bool shared) {
        SumTile::Step step;
        for (int side : {0, 1}) {
          int64_t entry = offset * 2 + side;
          step.weights[side] = (values + first * 2 + entry).load();
          step.rows[side] =
              side && shared
                  ? step.rows[0]
                  : getRow(panel, loadIndex(b, columns + first * 2 + entry));
        }
        return step;
      };

      Pointer window =
          getRow(sums, pair * 2 / PairLayout::kWindow * PairLayout::kWindow);
      Pointer positions = trailer + offsetof(Trailer, rows);
      // Here and below, a damaged trailer must not lead out of bounds.
      std::array<Pointer, 2> targets = {
          getRow(window, loadIndex(b, positions) % PairLayout::kWindow),
          getRow(window, loadIndex(b, positions + 1) % PairLayout::kWindow)};
      for (Pointer target : targets)
        cpu::prefetch(b, target, count * lanes, CacheLevel::First);
      prefetch(pair);

      // Shared steps leave load ports idle, and the others need more than there
      // are, so the two kinds take turns.
      constexpr int64_t kUnroll = PairLayout::kStepMultiple;
      SumTile tile(*this, count);
      Int sharedSteps = loadIndex(
          b, (trailer + offsetof(Trailer, sharedSteps)).as(b.getI16Type()));
      sharedSteps = (sharedSteps / 2 * 2).min(layout.getSteps() / 2);
      tile.accumulate(
          b.index(0), sharedSteps, kUnroll / 2, kUnroll,
          [&](Int first, int64_t offset) {
            constexpr int64_t kBytesPerTurn = 2 * 2 * (sizeof(float) + 1);
            if (offset == 0)
              cpu::prefetch(
                  b, record + first * kBytesPerTurn + kWeightLookahead, 1);
            bool shared = offset % 2 == 0;
            return getStep(shared ? first : sharedSteps + first, offset / 2,
                           shared);
          });
      tile.accumulate(sharedSteps * 2, b.index(layout.getSteps()), kUnroll,
                      kUnroll, [&](Int first, int64_t offset) {
                        return getStep(first, offset, false);
                      });
      tile.store(targets, overwrite);
    });
  });
}
