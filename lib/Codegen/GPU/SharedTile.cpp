//===- SharedTile.cpp - Operand tiles in shared memory --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedTile.h"

#include <numeric>

using namespace mlir;
using namespace mlir::asp;

/// The chunks that cover the 32 banks once.
static constexpr int64_t kChunksPerLine = 8;
/// The permutation of chunks repeats after this many rows.
static constexpr int64_t kPeriodRows = 8;

Pointer SharedTile::getChunk(Int row, Int chunk) const {
  // Rows that are shorter than a line, or end inside one, already start in
  // different banks, and need fewer bits of the chunk flipped.
  int64_t chunksPerRow = columns / chunkElements;
  int64_t period = std::gcd(chunksPerRow, kChunksPerLine);
  Int flipped = row / (kChunksPerLine / period) % period;
  return bytes + (chunk ^ flipped) * kChunkBytes +
         row * (chunksPerRow * kChunkBytes);
}

void SharedTile::fill(const GlobalMatrix &source, Int firstRow,
                      Int firstColumn) const {
  if (!source.hasContiguousRows())
    return fillByGather(source, firstRow, firstColumn);

  // An asynchronous copy moves at least four bytes, and must be aligned.
  if (std::optional<int64_t> length = source.columns.getConstant()) {
    int64_t width = std::gcd(*length, chunkElements);
    return width * elementBytes >= 4
               ? fillAsync(source, firstRow, firstColumn, width)
               : fillByGather(source, firstRow, firstColumn);
  }
  Value aligned = (source.columns % chunkElements).equals(0);
  builder.when(aligned, [&] {
    fillAsync(source, firstRow, firstColumn, chunkElements);
  });
  builder.when(builder.negate(aligned),
               [&] { fillByGather(source, firstRow, firstColumn); });
}

void SharedTile::fillAsync(const GlobalMatrix &source, Int firstRow,
                           Int firstColumn, int64_t width) const {
  Pointer corner = source.data + firstRow * source.rowStride + firstColumn;
  Int rowsLeft = source.rows - firstRow;
  Int columnsLeft = source.columns - firstColumn;
  int64_t length = source.columns.getConstant().value_or(0);
  bool mayOverhang = length == 0 || length % columns != 0;

  int64_t piecesPerRow = columns / width;
  builder.distribute(rows * piecesPerRow, [&](int64_t first) {
    // Rounds that are whole periods apart share their address registers.
    int64_t skipped = first / piecesPerRow / kPeriodRows * kPeriodRows;
    Int piece = builder.getThread() + (first - skipped * piecesPerRow);
    Int row = piece / piecesPerRow, column = piece % piecesPerRow * width;
    Value valid = row + skipped < rowsLeft;
    if (mayOverhang)
      valid = builder.both(valid, column < columnsLeft);
    Pointer to = getChunk(row, column / chunkElements) +
                 column % chunkElements * elementBytes;
    Pointer from = corner + (row * source.rowStride + column);
    builder.copyAsync(to + skipped * columns * elementBytes,
                      from + source.rowStride * skipped, width * elementBytes,
                      valid);
  });
}

void SharedTile::fillByGather(const GlobalMatrix &source, Int firstRow,
                              Int firstColumn) const {
  int64_t chunksPerRow = columns / chunkElements;
  builder.loop(
      builder.getThread(), builder.index(rows * chunksPerRow),
      builder.getNumThreads(), [&](Int index) {
        Int tileRow = index / chunksPerRow, chunk = index % chunksPerRow;
        Int row = firstRow + tileRow;
        Int column = firstColumn + chunk * chunkElements;
        Int count = builder.wrap(builder.select(
            row < source.rows, source.columns - column.min(source.columns),
            builder.index(0)));
        Pointer first =
            source.data + row * source.rowStride + column * source.columnStride;
        Value elements = first.gather(
            builder.laneOffsets(chunkElements, source.columnStride),
            builder.laneMask(chunkElements, count));
        getChunk(tileRow, chunk)
            .as(source.data.getElementType())
            .store(elements, /*mask=*/{}, kChunkBytes);
      });
}

Values SharedTile::load(Int row, Int column, MatrixOrder order,
                        bool transpose) const {
  int64_t count = order == MatrixOrder::Pair ? 2 : 4;
  Int lane = builder.getLane(), matrix = lane / 8 % count;
  Int down = builder.index(0), across = matrix;
  if (order == MatrixOrder::ColumnMajor)
    std::tie(down, across) = std::pair(matrix % 2, matrix / 2);
  else if (order == MatrixOrder::RowMajor)
    std::tie(down, across) = std::pair(matrix / 2, matrix % 2);

  // Loads that differ only in `row` share an address register.
  return builder.loadMatrices(
      getChunk(down * 8 + lane % 8, column / chunkElements + across) +
          row * (columns * elementBytes),
      count, transpose);
}
