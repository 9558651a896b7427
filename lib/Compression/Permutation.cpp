//===- Permutation.cpp - Orders channels for N:M pruning ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Take one column out of each of some groups. What a column then adds to a
// group depends on no other choice, so putting them back is an assignment
// problem. The search solves many of those, for groups and columns drawn at
// random.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Permutation.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <utility>

using namespace sparse_opt;

/// How many groups trade columns at a time, and how often each takes part.
static constexpr size_t kNumTraders = 32;
static constexpr int kNumRounds = 96;
/// A loss below this share of all scores is not worth a search.
static constexpr double kNegligibleLoss = 1e-3;

/// Sorts `column` into `highest`, whose columns hold each row's highest scores
/// in descending order.
static void insert(std::span<const float> column, Matrix &highest,
                   std::vector<float> &carry) {
  carry.assign(column.begin(), column.end());
  for (int64_t j = 0; j < highest.columns; ++j)
    for (int64_t i = 0; i < highest.rows; ++i) {
      float lower = std::min(carry[i], highest(i, j));
      highest(i, j) = std::max(carry[i], highest(i, j));
      carry[i] = lower;
    }
}

double sparse_opt::getKeptScore(ConstBlock scores, GroupPattern pattern,
                                std::span<const int64_t> order) {
  double sum = 0;
  std::vector<float> carry;
  for (; order.size() >= pattern.groupSize;
       order = order.subspan(pattern.groupSize)) {
    Matrix highest(scores.rows, pattern.kept);
    for (int64_t column : order.first(pattern.groupSize))
      insert(scores.column(column), highest, carry);
    sum = std::accumulate(highest.values.begin(), highest.values.end(), sum);
  }
  return sum;
}

/// The sum of the larger of each pair, in enough parts to fill vector lanes.
static float sumMaxima(std::span<const float> lhs, std::span<const float> rhs) {
  std::array<float, 16> parts = {};
  size_t i = 0;
  for (; i + parts.size() <= lhs.size(); i += parts.size())
    for (size_t lane = 0; lane < parts.size(); ++lane)
      parts[lane] +=
          lhs[i + lane] > rhs[i + lane] ? lhs[i + lane] : rhs[i + lane];
  for (; i < lhs.size(); ++i)
    parts[0] += std::max(lhs[i], rhs[i]);
  return std::accumulate(parts.begin(), parts.end(), 0.0f);
}

/// Rearranges the columns at `positions`, which lie in different groups.
static void trade(ConstBlock scores, GroupPattern pattern,
                  std::span<const int64_t> positions,
                  std::vector<int64_t> &order) {
  // A newcomer's entry is kept if it beats the lowest one kept without it.
  int64_t count = std::ssize(positions);
  Matrix gains(count, count), highest(scores.rows, pattern.kept);
  std::vector<float> carry;
  for (int64_t group = 0; group < count; ++group) {
    std::ranges::fill(highest.values, 0.0f);
    int64_t first = positions[group] - positions[group] % pattern.groupSize;
    for (int64_t member = first; member < first + pattern.groupSize; ++member)
      if (member != positions[group])
        insert(scores.column(order[member]), highest, carry);
    for (int64_t other = 0; other < count; ++other)
      gains(group, other) = sumMaxima(highest.column(pattern.kept - 1),
                                      scores.column(order[positions[other]]));
  }

  for (bool improved = true; std::exchange(improved, false);)
    for (int64_t a = 0; a < count; ++a)
      for (int64_t b = 0; b < a; ++b) {
        if (gains(a, b) + gains(b, a) <= gains(a, a) + gains(b, b))
          continue;
        std::ranges::swap_ranges(gains.column(a), gains.column(b));
        std::swap(order[positions[a]], order[positions[b]]);
        improved = true;
      }
}

std::vector<int64_t> sparse_opt::findChannelOrder(ConstBlock scores,
                                                  GroupPattern pattern) {
  std::vector<int64_t> order(scores.columns);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> positions(scores.columns / pattern.groupSize);
  double total = 0;
  for (int64_t j = 0; j < std::ssize(positions) * pattern.groupSize; ++j)
    for (float score : scores.column(j))
      total += score;
  if (getKeptScore(scores, pattern, order) >= (1 - kNegligibleLoss) * total)
    return order;

  // The standard fixes these numbers, but not what its algorithms make of them.
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < kNumRounds; ++round) {
    for (size_t group = 0; group < positions.size(); ++group) {
      positions[group] = static_cast<int64_t>(group * pattern.groupSize +
                                              random() % pattern.groupSize);
      std::swap(positions[group], positions[random() % (group + 1)]);
    }
    for (size_t first = 0; first < positions.size(); first += kNumTraders)
      trade(scores, pattern,
            std::span(positions).subspan(
                first, std::min(kNumTraders, positions.size() - first)),
            order);
  }
  return order;
}
