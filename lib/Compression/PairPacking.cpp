//===- PairPacking.cpp - Weights for CPU kernels --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/PairPacking.h"

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstring>
#include <numeric>

using namespace sparse_opt;

static constexpr int64_t kWordBits = 64;

namespace {
/// One row's part of a block of columns.
struct BlockRow {
  std::span<const float> values;
  /// A bit for each column.
  std::array<uint64_t, PairLayout::kMaxDepth / kWordBits> nonZero = {};
};

struct Pair {
  uint16_t overlap;
  std::array<uint8_t, 2> rows;
};
} // namespace

static void findNonZeros(BlockRow &row) {
  for (int64_t first = 0; first < std::ssize(row.values); first += kWordBits) {
    uint64_t word = 0;
    for (int64_t column = std::min(first + kWordBits, std::ssize(row.values));
         column-- > first;)
      word = 2 * word + (std::bit_cast<uint32_t>(row.values[column]) << 1 != 0);
    row.nonZero[first / kWordBits] = word;
  }
}

/// Pairs up an even number of rows greedily, most overlap first.
static std::vector<Pair> pairRows(std::span<const BlockRow> rows) {
  // Overlaps are small numbers, so counting sorts them.
  constexpr size_t kMaxPairs = PairLayout::kWindow * PairLayout::kWindow / 2;
  std::array<Pair, kMaxPairs> candidates, sorted;
  std::array<uint16_t, PairLayout::kMaxDepth + 2> starts = {};
  size_t count = 0, words = (rows[0].values.size() + kWordBits - 1) / kWordBits;
  for (size_t first = 0; first < rows.size(); ++first)
    for (size_t second = first + 1; second < rows.size(); ++second) {
      uint16_t overlap = 0;
      for (size_t word = 0; word < words; ++word)
        overlap += std::popcount(rows[first].nonZero[word] &
                                 rows[second].nonZero[word]);
      candidates[count++] = {overlap, {uint8_t(first), uint8_t(second)}};
      ++starts[overlap + 1];
    }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (const Pair &pair : std::span(candidates).first(count))
    sorted[starts[pair.overlap]++] = pair;

  std::vector<Pair> pairs;
  std::bitset<PairLayout::kWindow> taken;
  while (2 * pairs.size() < rows.size()) {
    const Pair &pair = sorted[--count];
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
  int64_t shared =
      std::min<int64_t>(pair.overlap, maxShared) / kMultiple * kMultiple;
  char *columns = record + layout.getColumnsOffset();
  for (int side : {0, 1}) {
    const BlockRow &row = rows[pair.rows[side]],
                   &other = rows[pair.rows[!side]];
    int64_t nextShared = 0, nextOwn = shared;
    for (size_t word = 0; word < row.nonZero.size(); ++word)
      for (uint64_t bits = row.nonZero[word]; bits; bits &= bits - 1) {
        // Masks are random, so a branch on them would be mispredicted.
        int bit = std::countr_zero(bits);
        int64_t isShared =
            int64_t(other.nonZero[word] >> bit & 1) & (nextShared < shared);
        int64_t step = nextOwn + isShared * (nextShared - nextOwn);
        nextShared += isShared;
        nextOwn += 1 - isShared;
        size_t column = word * kWordBits + bit;
        writeValue(record, step, side, row.values[column]);
        columns[step * 2 + side] = char(column);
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

  std::ranges::for_each(rows, findNonZeros);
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
