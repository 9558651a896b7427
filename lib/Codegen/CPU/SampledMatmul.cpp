//===- SampledMatmul.cpp - Products under a mask on the result ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Lanes run along the reduction, so each kept entry is a dot product of two
// rows. Call the result's grouped dimension its columns. Of a block of 16, a
// row keeps at most 8, which is as many sums as hide the latency of a
// multiply-add. The block's factors stay in the first-level cache while the
// rows pass by.
//
//===----------------------------------------------------------------------===//
//
//===----------------------------------------------------------------------===//

#include "TrainingKernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

static constexpr int64_t kBlock = 16, kKept = kBlock / 2;
/// The rows and the columns of a task.
static constexpr int64_t kTile = 128;
/// How much of the reduction is summed in registers.
static constexpr int64_t kDepth = 256;
/// Padding keeps the rows of a block out of each other's cache sets.
static constexpr int64_t kStagedStride = kDepth + 16;

/// The sum of the lanes of each of four vectors, as one vector.
static Value sumLanes(CodeBuilder &b, ArrayRef<Value> vectors, int64_t lanes) {
  auto addNeighbours = [&](Value lhs, Value rhs) -> Value {
    auto pick = [&](int64_t parity) {
      SmallVector<int64_t> mask;
      for (int64_t first = parity; first < lanes; first += 4)
        mask.append({first, first + 2, lanes + first, lanes + first + 2});
      return vector::ShuffleOp::create(b, lhs, rhs, mask);
    };
    Value even = pick(0);
    return arith::AddFOp::create(b, even, pick(1));
  };
  Value low = addNeighbours(vectors[0], vectors[1]);
  Value sum = addNeighbours(low, addNeighbours(vectors[2], vectors[3]));
  for (int64_t half = lanes / 2; half >= 4; half /= 2) {
    auto slice = [&](int64_t first) {
      return vector::ShuffleOp::create(
          b, sum, sum, llvm::to_vector(llvm::seq(first, first + half)));
    };
    low = slice(0);
    sum = arith::AddFOp::create(b, low, slice(half));
  }
  return sum;
}

namespace {
class SampledMatmulGenerator : public TaskGenerator {
public:
  SampledMatmulGenerator(SampledMatmulOp op, const Context &context)
      : TaskGenerator(context), op(op) {
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    // A transposable pattern leaves a choice, and whole lines are best written.
    columnsAreLast = op.getPattern()->getKind() == PatternKind::Transposable ||
                     op.getGroupDim() == maps.back().getDimPosition(1);
    rowFactor = arguments.getBuffer(op.getLhs());
    columnFactor = arguments.getBuffer(op.getRhs());
    if (maps.front().isFunctionOfDim(
            maps.back().getDimPosition(columnsAreLast)))
      std::swap(rowFactor, columnFactor);
    depth = b.product(ArrayRef(rowFactor.sizes).drop_front());
    numRows = op.getType().getDimSize(!columnsAreLast);
    numColumns = op.getType().getDimSize(columnsAreLast);
  }

  Int countTasks() override {
    return b.index(numRows).ceilDiv(kTile) * b.index(numColumns).ceilDiv(kTile);
  }

  void emitTask(Int task) override {
    Int tilesPerRow = b.index(numColumns).ceilDiv(kTile).max(1);
    firstRow = task / tilesPerRow * kTile;
    firstColumn = task % tilesPerRow * kTile;
    rows = getExtent(b.index(numRows), firstRow, kTile);
    columns = getExtent(b.index(numColumns), firstColumn, kTile);
    allBits = b.allocate(b.getI16Type(), kTile / kBlock * kTile);
    allSums = b.allocate(b.getF32Type(), kTile / kBlock * kTile * kKept);

    emitBits();
    b.loop(b.index(0), b.index(kTile / kBlock * kTile * kKept), lanes,
           [&](Int offset) { (allSums + offset).store(getZeros(lanes)); });
    Pointer staged = b.allocate(b.getF32Type(), kBlock * kStagedStride);
    b.loop(b.index(0), depth, kDepth, [&](Int begin) {
      forEachBlock([&](Int block, Int width) {
        emitSums(block, width, begin, (depth - begin).min(kDepth), staged);
      });
    });
    emitResults();
  }

private:
  /// The size of the piece of `size` that starts at `first`.
  Int getExtent(Int size, Int first, int64_t piece) {
    return (size % piece).getConstant() == 0 ? b.index(piece)
                                             : (size - first).min(piece);
  }

  Value getZeros(int64_t count) {
    return b.floatConstant(VectorType::get(count, b.getF32Type()), 0);
  }

  void forEachBlock(function_ref<void(Int block, Int width)> body) {
    b.loop(b.index(0), columns.ceilDiv(kBlock), 1, [&](Int block) {
      body(block, getExtent(columns, block * kBlock, kBlock));
    });
  }

  /// The address of an entry of the task in the mask or the result.
  Pointer locate(Value tensor, Int row, Int column) {
    row = firstRow + row;
    column = firstColumn + column;
    return arguments.getBuffer(tensor).data + (columnsAreLast
                                                   ? row * numColumns + column
                                                   : column * numRows + row);
  }

  Pointer getBits(Int block, Int row) { return allBits + block * kTile + row; }
  Pointer getSums(Int block, Int row) {
    return allSums + (block * kTile + row) * kKept;
  }

  /// The kept columns in a block of a row, then a number of `kBlock`.
  SmallVector<Int> listKept(Int block, Int row) {
    Int bits = b.wrap(getBits(block, row).load()).cast(b.getIndexType());
    SmallVector<Int> kept;
    while (kept.size() < kKept) {
      Int guarded = (bits + (1 << kBlock)).cast(b.getI32Type());
      kept.push_back(b.wrap(math::CountTrailingZerosOp::create(b, guarded))
                         .cast(b.getIndexType()));
      bits = b.wrap(arith::AndIOp::create(b, bits, bits - 1));
    }
    return kept;
  }

  /// Turns each block of each row of the mask into a word of bits.
  void emitBits() {
    if (columnsAreLast)
      return b.loop(b.index(0), rows, 1, [&](Int row) {
        forEachVector(b, columns, kBlock, [&](Int column, Value inside) {
          Value kept = locate(op.getMask(), row, column).load(kBlock, inside);
          getBits(column / kBlock, row)
              .store(LLVM::BitcastOp::create(b, b.getI16Type(), kept));
        });
      });

    auto type = VectorType::get(kBlock, b.getI16Type());
    forEachBlock([&](Int block, Int width) {
      forEachVector(b, rows, kBlock, [&](Int row, Value inside) {
        Value none = arith::ConstantOp::create(b, b.getZeroAttr(type));
        Values bits =
            b.loop(b.index(0), width, 1, none, [&](Int i, ValueRange later) {
              Value kept =
                  locate(op.getMask(), row, block * kBlock + width - 1 - i)
                      .load(kBlock, inside);
              Value shifted = arith::AddIOp::create(b, later[0], later[0]);
              return Values{arith::OrIOp::create(
                  b, shifted, arith::ExtUIOp::create(b, type, kept))};
            });
        getBits(block, row).store(bits.front());
      });
    });
  }

  /// Adds `count` terms, from `begin` on, to the sums of a block of columns.
  void emitSums(Int block, Int width, Int begin, Int count, Pointer staged) {
    b.loop(b.index(0), width, 1, [&](Int column) {
      Pointer source = columnFactor.data +
                       (firstColumn + block * kBlock + column) * depth + begin;
      forEachVector(b, count, lanes, [&](Int offset, Value inside) {
        (staged + column * kStagedStride + offset)
            .store((source + offset).load(lanes, inside));
      });
    });

    b.loop(b.index(0), rows, 1, [&](Int row) {
      Pointer own = rowFactor.data + (firstRow + row) * depth + begin;
      auto others = llvm::map_to_vector(listKept(block, row), [&](Int column) {
        return staged + column % kBlock * kStagedStride;
      });
      Values sums = forEachVector(
          b, count, lanes, Values(kKept, getZeros(lanes)),
          [&](Int offset, Value inside, ValueRange carried) {
            Value factor = (own + offset).load(lanes, inside);
            Values next;
            for (auto [other, sum] : llvm::zip_equal(others, carried))
              next.push_back(vector::FMAOp::create(
                  b, factor, (other + offset).load(lanes), sum));
            return next;
          });
      for (int64_t first = 0; first < kKept; first += 4) {
        Pointer total = getSums(block, row) + first;
        Value added = sumLanes(b, ArrayRef(sums).slice(first, 4), lanes);
        total.store(arith::AddFOp::create(b, total.load(4), added));
      }
    });
  }

  /// Spreads the sums of a block of a row over `target`. Unused sums land just
  /// behind the block.
  void spread(Int block, Int row, Pointer target, int64_t stride) {
    for (auto [slot, column] : llvm::enumerate(listKept(block, row)))
      (target + column * stride).store((getSums(block, row) + slot).load());
  }

  void emitResults() {
    Pointer lines = b.allocate(b.getF32Type(), (kBlock + 1) * kTile);
    Value result = op.getResult();
    if (columnsAreLast)
      // Loading a line at once would wait for its scalar stores, so several are
      // built first.
      return b.loop(b.index(0), rows, kBlock, [&](Int first) {
        Int count = getExtent(rows, first, kBlock);
        b.loop(b.index(0), count, 1, [&](Int row) {
          forEachBlock([&](Int block, Int) {
            Pointer target = lines + row * kTile + block * kBlock;
            target.store(getZeros(kBlock));
            spread(block, first + row, target, 1);
          });
        });
        b.loop(b.index(0), count, 1, [&](Int row) {
          copyElements(b, lines + row * kTile,
                       locate(result, first + row, b.index(0)), columns, lanes);
        });
      });

    forEachBlock([&](Int block, Int width) {
      b.loop(b.index(0), b.index(kBlock * kTile), lanes,
             [&](Int offset) { (lines + offset).store(getZeros(lanes)); });
      b.loop(b.index(0), rows, 1,
             [&](Int row) { spread(block, row, lines + row, kTile); });
      b.loop(b.index(0), width, 1, [&](Int column) {
        copyElements(b, lines + column * kTile,
                     locate(result, b.index(0), block * kBlock + column), rows,
                     lanes);
      });
    });
  }

  SampledMatmulOp op;
  bool columnsAreLast;
  Buffer rowFactor, columnFactor;
  int64_t numRows, numColumns;
  Int depth;

  // The current task.
  Int firstRow, firstColumn, rows, columns;
  Pointer allBits, allSums;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(SampledMatmulOp op,
                     const TaskGenerator::Context &context) {
  return std::make_unique<SampledMatmulGenerator>(op, context);
}
