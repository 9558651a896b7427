//===- PairPacking.cpp - Weights for CPU kernels --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/PairPacking.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>
#include <functional>

using namespace sparse_opt;

namespace {
/// One row's part of a block of columns.
struct BlockRow {
  std::span<const float> values;
  std::bitset<PairLayout::kMaxDepth> nonZero;
};

struct Pair {
  int64_t overlap;
  std::array<uint8_t, 2> rows;
  auto operator<=>(const Pair &) const = default;
};
} // namespace

/// Pairs up an even number of rows greedily, most overlap first.
static std::vector<Pair> pairRows(std::span<const BlockRow> rows) {
  std::vector<Pair> candidates;
  for (size_t first = 0; first < rows.size(); ++first)
    for (size_t second = first + 1; second < rows.size(); ++second)
      candidates.push_back(
          {int64_t((rows[first].nonZero & rows[second].nonZero).count()),
           {uint8_t(first), uint8_t(second)}});
  std::ranges::sort(candidates, std::greater());

  std::vector<Pair> pairs;
  std::bitset<PairLayout::kWindow> taken;
  for (const Pair &pair : candidates) {
    if (taken[pair.rows[0]] || taken[pair.rows[1]])
      continue;
    taken.set(pair.rows[0]).set(pair.rows[1]);
    pairs.push_back(pair);
  }
  return pairs;
}

static void writeValue(char *record, int64_t step, int side, float value) {
  std::memcpy(record + (step * 2 + side) * sizeof(float), &value,
              sizeof(float));
}

static void writeSparseRecord(char *record, std::span<const BlockRow> rows,
                              const Pair &pair, int64_t maxShared,
                              const PairLayout &layout) {
  constexpr int64_t kMultiple = PairLayout::kStepMultiple;
  int64_t shared = std::min(pair.overlap, maxShared) / kMultiple * kMultiple;
  auto common = rows[pair.rows[0]].nonZero & rows[pair.rows[1]].nonZero;
  for (int side : {0, 1}) {
    const BlockRow &row = rows[pair.rows[side]];
    int64_t nextShared = 0, nextOwn = shared;
    for (size_t column = 0; column < row.values.size(); ++column) {
      if (!row.nonZero[column])
        continue;
      int64_t step =
          common[column] && nextShared < shared ? nextShared++ : nextOwn++;
      writeValue(record, step, side, row.values[column]);
      record[layout.getColumnsOffset() + step * 2 + side] = char(column);
    }
  }
  PairLayout::Trailer trailer = {uint16_t(shared),
                                 {pair.rows[0], pair.rows[1]}};
  std::memcpy(record + layout.getTrailerOffset(), &trailer, sizeof(trailer));
}

/// Writes the records of an even number of rows, and returns their end.
static char *writeWindow(char *record, std::span<BlockRow> rows,
                         const PairLayout &layout) {
  if (!layout.isSparse()) {
    for (size_t row = 0; row < rows.size(); ++row)
      for (size_t step = 0; step < rows[row].values.size(); ++step)
        writeValue(record + row / 2 * layout.getRecordBytes(), step, row % 2,
                   rows[row].values[step]);
    return record + rows.size() / 2 * layout.getRecordBytes();
  }

  for (BlockRow &row : rows)
    for (size_t column = 0; column < row.values.size(); ++column)
      row.nonZero[column] = row.values[column] != 0.0f;
  for (const Pair &pair : pairRows(rows)) {
    // With half of the steps shared, loads no longer bound the kernel, and an
    // equal count in most records keeps its branches predictable.
    writeSparseRecord(record, rows, pair, layout.getSteps() / 2, layout);
    record += layout.getRecordBytes();
  }
  return record;
}

std::vector<char> sparse_opt::packPairs(std::span<const float> matrix,
                                        int64_t rows, int64_t columns,
                                        const PairLayout &layout) {
  int64_t pairs = (rows + 1) / 2;
  int64_t blocks = (columns + layout.depth - 1) / layout.depth;
  std::vector<char> packed(blocks * pairs * layout.getRecordBytes());

  char *record = packed.data();
  for (int64_t column = 0; column < columns; column += layout.depth) {
    int64_t width = std::min(layout.depth, columns - column);
    for (int64_t first = 0; first < rows; first += PairLayout::kWindow) {
      std::vector<BlockRow> window(
          std::min(PairLayout::kWindow, pairs * 2 - first));
      for (int64_t row = first;
           row < std::min(rows, first + std::ssize(window)); ++row)
        window[row - first].values =
            matrix.subspan(row * columns + column, width);
      record = writeWindow(record, window, layout);
    }
  }
  return packed;
}
