//===- QuadMasks.cpp - N:4 masks, many at a time --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Groups of four are small enough to decide without a branch, so each vector
// lane takes a group or a block of its own.
//
//===----------------------------------------------------------------------===//

#include "QuadMasks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

using namespace sparse_opt;

static constexpr int64_t kLanes = 8;

namespace {
using Reals [[gnu::vector_size(kLanes * sizeof(double))]] = double;
/// For each lane, a bit for each entry of its unit, in row-major order.
using Choices [[gnu::vector_size(kLanes * sizeof(int64_t))]] = int64_t;

/// A mask for two rows of a block.
struct Half {
  int64_t upper, lower;
};

/// Any of the `tops` over any of the `bottoms` fills each column of a block.
struct Split {
  std::vector<Half> tops, bottoms;
};
} // namespace

#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]] static void runWithAVX2(auto function) {
  function();
}
#endif

/// Runs `function`, and what is inlined into it, on the widest usual vectors.
static void runVectorized(auto function) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return runWithAVX2(function);
#endif
  function();
}

[[gnu::always_inline]] static inline void
chooseLargest(const Reals *group, unsigned kept, Choices &chosen) {
  // A comparison gives -1 where it holds.
  std::array<Choices, 4> rank = {};
#pragma GCC unroll 4
  for (int later = 1; later < 4; ++later)
#pragma GCC unroll 4
    for (int earlier = 0; earlier < later; ++earlier) {
      Choices laterWins = group[later] >= group[earlier];
      rank[earlier] -= laterWins;
      rank[later] += 1 + laterWins;
    }
  chosen = Choices{};
#pragma GCC unroll 4
  for (int index = 0; index < 4; ++index)
    chosen |= (rank[index] < int64_t{kept}) & (1 << index);
}

/// Lists all full masks of a block by what their top half puts in each column.
/// The halves of a split are independent, so 2:4 takes 72 sums, not 90 * 3.
static std::vector<Split> findSplits(int kept) {
  std::map<std::array<int, 4>, Split> byColumns;
  for (unsigned upper = 0; upper < 16; ++upper)
    for (unsigned lower = 0; lower < 16; ++lower) {
      if (std::popcount(upper) != kept || std::popcount(lower) != kept)
        continue;
      std::array<int, 4> taken, left;
      for (int column = 0; column < 4; ++column) {
        taken[column] = int((upper >> column & 1) + (lower >> column & 1));
        left[column] = kept - taken[column];
      }
      byColumns[taken].tops.push_back({upper, lower});
      byColumns[left].bottoms.push_back({upper, lower});
    }
  std::vector<Split> splits;
  for (auto &[columns, split] : byColumns)
    if (!split.tops.empty() && !split.bottoms.empty())
      splits.push_back(std::move(split));
  return splits;
}

namespace {
/// The best of the masks that it has been offered, lane by lane.
struct Leader {
  Reals total;
  Choices bits;

  [[gnu::always_inline]] void consider(const Leader &other) {
    Choices wins = other.total >= total;
    total = wins ? other.total : total;
    bits = wins ? other.bits : bits;
  }
};

/// What each of a row's sixteen masks keeps.
using RowTotals = std::array<Reals, 16>;
} // namespace

[[gnu::always_inline]] static inline Leader
chooseHalf(const RowTotals *rows, std::span<const Half> halves) {
  auto score = [&](Half half) {
    return Leader{rows[0][half.upper] + rows[1][half.lower],
                  Choices{} + (half.upper | half.lower << 4)};
  };
  Leader leader = score(halves.front());
  for (Half half : halves.subspan(1))
    leader.consider(score(half));
  return leader;
}

[[gnu::always_inline]] static inline void
chooseBest(const Reals *block, std::span<const Split> splits, Choices &chosen) {
  std::array<RowTotals, 4> rows;
  for (int row = 0; row < 4; ++row) {
    rows[row][0] = Reals{};
#pragma GCC unroll 16
    for (unsigned bits = 1; bits < 15; ++bits)
      rows[row][bits] = rows[row][bits & (bits - 1)] +
                        block[row * 4 + std::countr_zero(bits)];
  }
  Leader leader = {};
  for (const Split &split : splits) {
    Leader top = chooseHalf(&rows[0], split.tops);
    Leader bottom = chooseHalf(&rows[2], split.bottoms);
    leader.consider({top.total + bottom.total, top.bits | bottom.bits << 8});
  }
  chosen = leader.bits;
}

/// Has `choose` decide on each unit of `Height` by `Width` entries of `lines`,
/// which shows the weight in the order of its memory.
template <int Height, int Width, bool IsTransposed>
static void maskInLanes(const WeightView &lines, std::span<uint8_t> mask,
                        auto choose) {
  constexpr int64_t step = kLanes * Width, kTileElements = 2048;
  int64_t width = std::clamp((lines.getNumColumns() + step - 1) / step * step,
                             step, kTileElements / 4);
  int64_t height = kTileElements / width / Height * Height;
  auto forEachEntry = [width](int64_t first, auto visit) {
#pragma GCC unroll 4
    for (int row = 0; row < Height; ++row)
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane)
#pragma GCC unroll 4
        for (int column = 0; column < Width; ++column)
          visit(first + row * width + lane * Width + column, lane,
                IsTransposed ? column * Height + row : row * Width + column);
  };

  lines.visitTiles(height, width, [&](std::span<const Tile> tiles) {
    std::array<double, kTileElements> magnitudes;
    std::array<uint8_t, kTileElements> bits;
    for (Tile tile : tiles) {
      lines.loadMagnitudes(tile, width,
                           std::span(magnitudes).first(height * width));
      for (int64_t top = 0; top < tile.rows; top += Height)
        for (int64_t left = 0; left < tile.columns; left += step) {
          std::array<Reals, Height * Width> unit;
          forEachEntry(top * width + left,
                       [&](int64_t slot, int lane, int entry) {
                         unit[entry][lane] = magnitudes[slot];
                       });
          Choices chosen;
          choose(unit.data(), chosen);
          forEachEntry(top * width + left,
                       [&](int64_t slot, int lane, int entry) {
                         bits[slot] = chosen[lane] >> entry & 1;
                       });
        }
      lines.storeMask(tile, width, bits, mask);
    }
  });
}

template <int Height, int Width>
static void maskInLanes(const WeightView &weight, std::span<uint8_t> mask,
                        auto choose) {
  if (weight.isColumnMajor())
    maskInLanes<Width, Height, true>(weight.transpose(), mask, choose);
  else
    maskInLanes<Height, Width, false>(weight, mask, choose);
}

void sparse_opt::keepLargestOfFour(const WeightView &weight, unsigned kept,
                                   std::span<uint8_t> mask) {
  maskInLanes<1, 4>(weight, mask, [kept](const Reals *group, Choices &chosen) {
    runVectorized([&] { chooseLargest(group, kept, chosen); });
  });
}

void sparse_opt::keepBestOfSixteen(const WeightView &weight, unsigned kept,
                                   std::span<uint8_t> mask) {
  std::vector<Split> splits = findSplits(int(kept));
  maskInLanes<4, 4>(weight, mask, [&](const Reals *block, Choices &chosen) {
    runVectorized([&] { chooseBest(block, splits, chosen); });
  });
}
