//===- MasksTest.cpp - Masks against brute force --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Masks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <random>

using namespace sparse_opt;

namespace {
/// A stack of two matrices, stored with the reduction first, between or last.
struct Weight {
  Weight(int64_t rows, int64_t columns, size_t reductionAxis, bool withTies)
      : rows(rows), columns(columns), reductionAxis(reductionAxis),
        values(2 * rows * columns) {
    std::mt19937 random(rows * columns);
    std::normal_distribution<double> normal;
    for (double &value : values)
      value = withTies ? std::round(normal(random)) : normal(random);
  }

  int64_t getIndex(int64_t matrix, int64_t row, int64_t column) const {
    if (reductionAxis == 0)
      return (column * 2 + matrix) * rows + row;
    if (reductionAxis == 1)
      return (matrix * columns + column) * rows + row;
    return (matrix * rows + row) * columns + column;
  }

  WeightView getView() const {
    std::vector<int64_t> shape = {2, rows};
    shape.insert(shape.begin() + reductionAxis, columns);
    return {std::as_bytes(std::span(values)), FloatFormat::F64, shape,
            reductionAxis, reductionAxis == 2 ? 1 : 2};
  }

  int64_t rows, columns;
  size_t reductionAxis;
  std::vector<double> values;
};

/// A zero-padded group or block, and our mask of it with -1 for padding.
struct Block {
  std::vector<double> magnitudes;
  std::vector<int> mask;
};
} // namespace

static std::vector<Block> getBlocks(const Weight &weight, GroupPattern pattern,
                                    MaskMethod method) {
  std::vector<uint8_t> mask(weight.values.size(), 0xff);
  computeMask(weight.getView(), pattern, method, mask);
  int64_t width = pattern.groupSize;
  int64_t height = method == MaskMethod::Magnitude1D ? 1 : width;
  std::vector<Block> blocks;
  for (int64_t matrix : {0, 1})
    for (int64_t top = 0; top < weight.rows; top += height)
      for (int64_t left = 0; left < weight.columns; left += width) {
        Block &block = blocks.emplace_back();
        for (int64_t i = 0; i < height * width; ++i) {
          int64_t row = top + i / width, column = left + i % width;
          bool inside = row < weight.rows && column < weight.columns;
          int64_t index = weight.getIndex(matrix, row, column);
          block.magnitudes.push_back(inside ? std::abs(weight.values[index])
                                            : 0);
          block.mask.push_back(inside ? mask[index] : -1);
        }
      }
  return blocks;
}

/// Takes the last of the largest entries again and again.
static void expectGreedy(Block block, GroupPattern pattern) {
  std::map<size_t, unsigned> inRow, inColumn;
  for (size_t step = 0; step < block.mask.size(); ++step) {
    auto largest =
        std::max_element(block.magnitudes.rbegin(), block.magnitudes.rend());
    *largest = -1;
    size_t index = block.magnitudes.rend() - largest - 1;
    unsigned &row = inRow[index / pattern.groupSize];
    unsigned &column = inColumn[index % pattern.groupSize];
    int keep = row < pattern.kept && column < pattern.kept;
    row += keep;
    column += keep;
    ASSERT_TRUE(block.mask[index] == keep || block.mask[index] == -1);
  }
}

/// Tries every choice for each row, keeping the best total for each list of
/// column counts.
static double getBestTotal(const Block &block, GroupPattern pattern) {
  unsigned size = pattern.groupSize;
  using Counts = std::array<uint8_t, 8>;
  std::map<Counts, double> best = {{{}, 0}};
  for (unsigned row = 0; row < size; ++row) {
    std::map<Counts, double> next;
    for (unsigned choice = 0; choice < 1u << size; ++choice) {
      if (std::popcount(choice) != static_cast<int>(pattern.kept))
        continue;
      for (std::pair<Counts, double> state : best) {
        auto &[counts, total] = state;
        bool feasible = true;
        for (unsigned column = 0; column < size; ++column) {
          unsigned bit = (choice >> column) & 1;
          counts[column] += bit;
          total += bit * block.magnitudes[row * size + column];
          feasible &= counts[column] <= pattern.kept &&
                      counts[column] + size - 1 - row >= pattern.kept;
        }
        if (feasible)
          next[counts] = std::max(next[counts], total);
      }
    }
    best = std::move(next);
  }
  return best.begin()->second;
}

static void expectBest(const Block &block, GroupPattern pattern) {
  std::map<size_t, unsigned> inRow, inColumn;
  double total = 0;
  for (size_t index = 0; index < block.mask.size(); ++index)
    if (block.mask[index] == 1) {
      ASSERT_LE(++inRow[index / pattern.groupSize], pattern.kept);
      ASSERT_LE(++inColumn[index % pattern.groupSize], pattern.kept);
      total += block.magnitudes[index];
    }
  ASSERT_NEAR(total, getBestTotal(block, pattern), 1e-12);
}

TEST(Masks, GreedyMethodsMatchRepeatedSelection) {
  for (MaskMethod method : {MaskMethod::Magnitude1D, MaskMethod::Greedy2D})
    for (GroupPattern pattern : std::initializer_list<GroupPattern>{
             {1, 2}, {2, 3}, {1, 4}, {2, 4}, {3, 4}, {4, 8}, {5, 9}, {30, 70}})
      for (size_t axis : {0, 1, 2}) {
        if (method == MaskMethod::Greedy2D && pattern.groupSize > kMaxBlockSize)
          continue;
        Weight weight(axis == 0 ? 67 : 5, 75, axis, /*withTies=*/axis != 2);
        for (const Block &block : getBlocks(weight, pattern, method))
          ASSERT_NO_FATAL_FAILURE(expectGreedy(block, pattern));
      }
}

TEST(Masks, BestMethodIsOptimal) {
  for (GroupPattern pattern : std::initializer_list<GroupPattern>{
           {1, 2}, {2, 3}, {1, 4}, {2, 4}, {3, 4}, {2, 5}, {1, 8}})
    for (bool withTies : {false, true})
      for (const Block &block :
           getBlocks(Weight(14, 23, 1, withTies), pattern, MaskMethod::Best2D))
        ASSERT_NO_FATAL_FAILURE(expectBest(block, pattern));
}

/// For blocks too large to search: a mask is the best exactly if no cycle of
/// exchanges, each moving a row's entry to another column, gains anything.
TEST(Masks, BestMethodLeavesNoGainfulExchange) {
  for (GroupPattern pattern :
       std::initializer_list<GroupPattern>{{4, 8}, {8, 16}, {20, 64}}) {
    unsigned size = pattern.groupSize;
    for (const Block &block :
         getBlocks(Weight(64, 64, 2, false), pattern, MaskMethod::Best2D)) {
      std::vector<double> gain(size * size, -INFINITY);
      std::vector<unsigned> counts(2 * size);
      for (unsigned from = 0; from < size * size; ++from) {
        counts[from / size] += block.mask[from];
        counts[size + from % size] += block.mask[from];
        for (unsigned column = 0; column < size; ++column) {
          unsigned to = from / size * size + column;
          double &edge = gain[from % size * size + column];
          if (block.mask[from] && !block.mask[to])
            edge =
                std::max(edge, block.magnitudes[to] - block.magnitudes[from]);
        }
      }
      ASSERT_EQ(counts, std::vector(2 * size, pattern.kept));
      for (unsigned via = 0; via < size; ++via)
        for (unsigned path = 0; path < size * size; ++path)
          gain[path] = std::max(gain[path], gain[path / size * size + via] +
                                                gain[via * size + path % size]);
      for (unsigned column = 0; column < size; ++column)
        ASSERT_LE(gain[column * size + column], 1e-12);
    }
  }
}

TEST(Masks, OneExtraEntryAnywhereBreaksThePattern) {
  for (size_t axis : {0, 1, 2}) {
    Weight weight(3, 71, axis, /*withTies=*/false);
    std::vector<uint8_t> mask(weight.values.size());
    computeMask(weight.getView(), {2, 4}, MaskMethod::Magnitude1D, mask);
    for (size_t i = 0; i < mask.size(); ++i)
      weight.values[i] *= mask[i]; // Leaves zeros of both signs.
    ASSERT_TRUE(hasPattern(weight.getView(), {2, 4}));
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i])
        continue;
      weight.values[i] = i % 2 ? NAN : 1e-320;
      ASSERT_FALSE(hasPattern(weight.getView(), {2, 4})) << i;
      weight.values[i] = 0;
    }
  }
}
