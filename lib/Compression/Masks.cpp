//===- Masks.cpp - N:M masks by magnitude ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Masks.h"

#include "GroupSize.h"
#include "QuadMasks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

using namespace sparse_opt;

/// The side of a tile: a multiple of `unit` at which a tile fits in the cache.
static int64_t getTileSide(int64_t unit) {
  return std::max<int64_t>(1, 64 / unit) * unit;
}

/// The number of entries that beat entry `index`. Counting has no branches to
/// mispredict, so it is faster than sorting for a few dozen entries.
static unsigned getRank(const double *values, auto size, unsigned index) {
  unsigned rank = 0;
  for (unsigned other = 0; other < index; ++other)
    rank += values[other] > values[index];
  for (unsigned other = index + 1; other < size; ++other)
    rank += values[other] >= values[index];
  return rank;
}

/// Lists the indices of `values` from the largest value down.
static void sortIndices(const double *values, auto size, unsigned *order) {
  if (size <= 64) {
    for (unsigned index = 0; index < size; ++index)
      order[getRank(values, size, index)] = index;
    return;
  }
  std::iota(order, order + size, 0);
  std::sort(order, order + size, [&](unsigned lhs, unsigned rhs) {
    return std::pair(values[lhs], lhs) > std::pair(values[rhs], rhs);
  });
}

// Each method fills `bits` for one group or block, with `order` as scratch.

static void keepLargest(const double *group, unsigned kept, auto size,
                        unsigned *order, uint8_t *bits) {
  sortIndices(group, size, order);
  for (unsigned rank = 0; rank < size; ++rank)
    bits[order[rank]] = rank < kept;
}

static void keepGreedily(const double *block, unsigned kept, auto size,
                         unsigned *order, uint8_t *bits) {
  sortIndices(block, size * size, order);
  std::array<uint8_t, kMaxBlockSize> inRow = {}, inColumn = {};
  for (unsigned index : std::span(order, size * size)) {
    uint8_t &row = inRow[index / size], &column = inColumn[index % size];
    bool keep = (row < kept) & (column < kept);
    bits[index] = keep;
    row += keep;
    column += keep;
  }
}

namespace {
/// Finds the best mask of a block as a minimum-cost flow, by successive
/// shortest paths. Each column has a price, and each row always keeps the
/// entries that are worth most after paying it. Raising prices moves entries
/// out of columns with too many, so the mask is optimal once every column has
/// its share.
template <typename Size>
class BlockBalancer {
public:
  /// `bits` must keep the largest entries of each row.
  BlockBalancer(const double *block, unsigned kept, Size size, uint8_t *bits)
      : block(block), size(size), bits(bits) {
    for (unsigned column = 0; column < size; ++column) {
      price[column] = 0;
      keepers[column] = 0;
      for (unsigned row = 0; row < size; ++row)
        keepers[column] |= uint64_t{bits[row * size + column]} << row;
      surplus[column] = std::popcount(keepers[column]) - static_cast<int>(kept);
    }
  }

  void run() {
    for (unsigned column = 0; column < size; ++column)
      while (surplus[column] > 0)
        moveEntry(column, findCheapestPath(column));
  }

private:
  /// The cap keeps sums finite.
  double getWorth(unsigned row, unsigned column) const {
    return std::min(block[row * size + column], 1e300) - price[column];
  }

  /// Runs Dijkstra's algorithm from `source` to the nearest column with too few
  /// entries, and raises prices until each step of that path is free.
  unsigned findCheapestPath(unsigned source) {
    std::array<double, kMaxBlockSize> distance;
    std::fill_n(distance.begin(), +size,
                std::numeric_limits<double>::infinity());
    distance[source] = 0;
    uint64_t open = ~uint64_t{0} >> (64 - size);
    unsigned from = source;
    while (surplus[from] >= 0) {
      open &= ~(uint64_t{1} << from);
      unsigned nearest = std::countr_zero(open);
      for (uint64_t columns = open; columns; columns &= columns - 1) {
        unsigned to = std::countr_zero(columns);
        for (uint64_t rows = keepers[from] & ~keepers[to]; rows;
             rows &= rows - 1) {
          unsigned row = std::countr_zero(rows);
          double total =
              distance[from] + getWorth(row, from) - getWorth(row, to);
          if (total < distance[to]) {
            distance[to] = total;
            steps[to] = {row, from};
          }
        }
        nearest = distance[to] < distance[nearest] ? to : nearest;
      }
      from = nearest;
    }
    for (unsigned column = 0; column < size; ++column)
      price[column] += std::max(0.0, distance[from] - distance[column]);
    return from;
  }

  void moveEntry(unsigned source, unsigned target) {
    --surplus[source];
    ++surplus[target];
    for (unsigned to = target; to != source; to = steps[to].from)
      for (unsigned column : {to, steps[to].from}) {
        keepers[column] ^= uint64_t{1} << steps[to].row;
        bits[steps[to].row * size + column] ^= 1;
      }
  }

  /// On the path to a column, `row` gives up its entry in column `from`.
  struct Step {
    unsigned row, from;
  };

  const double *block;
  Size size;
  uint8_t *bits;
  /// For each column, a bit for each row that keeps its entry there.
  std::array<uint64_t, kMaxBlockSize> keepers;
  std::array<int, kMaxBlockSize> surplus;
  std::array<double, kMaxBlockSize> price;
  std::array<Step, kMaxBlockSize> steps;
};
} // namespace

static void keepBest(const double *block, unsigned kept, auto size,
                     unsigned *order, uint8_t *bits) {
  for (unsigned row = 0; row < size; ++row)
    keepLargest(block + row * size, kept, size, order, bits + row * size);
  BlockBalancer(block, kept, size, bits).run();
}

/// Has `choose` decide on each unit of `height` by `size` entries.
static void maskUnits(const WeightView &weight, auto height, auto size,
                      std::span<uint8_t> mask, auto choose) {
  int64_t tileHeight = getTileSide(height), width = getTileSide(size);
  weight.visitTiles(tileHeight, width, [&](std::span<const Tile> tiles) {
    std::vector<double> magnitudes(tileHeight * width), unit(height * size);
    std::vector<uint8_t> bits(magnitudes.size()), unitBits(unit.size());
    std::vector<unsigned> order(unit.size());
    for (Tile tile : tiles) {
      weight.loadMagnitudes(tile, width, magnitudes);
      for (int64_t top = 0; top < tile.rows; top += height)
        for (int64_t left = 0; left < tile.columns; left += size) {
          for (unsigned row = 0; row < height; ++row)
            std::copy_n(&magnitudes[(top + row) * width + left], +size,
                        &unit[row * size]);
          choose(unit.data(), order.data(), unitBits.data());
          for (unsigned row = 0; row < height; ++row)
            std::copy_n(&unitBits[row * size], +size,
                        &bits[(top + row) * width + left]);
        }
      weight.storeMask(tile, width, bits, mask);
    }
  });
}

void sparse_opt::computeMask(const WeightView &weight, GroupPattern pattern,
                             MaskMethod method, std::span<uint8_t> mask) {
  if (pattern.groupSize == 4 && method == MaskMethod::Magnitude1D)
    return keepLargestOfFour(weight, pattern.kept, mask);
  if (pattern.groupSize == 4 && method == MaskMethod::Best2D)
    return keepBestOfSixteen(weight, pattern.kept, mask);
  withGroupSize(pattern.groupSize, [&](auto size) {
    auto choose = [&](const double *unit, unsigned *order, uint8_t *bits) {
      switch (method) {
      case MaskMethod::Magnitude1D:
        return keepLargest(unit, pattern.kept, size, order, bits);
      case MaskMethod::Greedy2D:
        return keepGreedily(unit, pattern.kept, size, order, bits);
      case MaskMethod::Best2D:
        return keepBest(unit, pattern.kept, size, order, bits);
      }
    };
    if (method == MaskMethod::Magnitude1D)
      maskUnits(weight, std::integral_constant<unsigned, 1>(), size, mask,
                choose);
    else
      maskUnits(weight, size, size, mask, choose);
  });
}

bool sparse_opt::hasPattern(const WeightView &weight, GroupPattern pattern) {
  return !weight.hasDenserGroup(pattern.kept, pattern.groupSize);
}
