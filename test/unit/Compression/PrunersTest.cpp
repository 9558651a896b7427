//===- PrunersTest.cpp - Tests of the calibrated pruners ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Pruners.h"

#include "RandomLayer.h"
#include "sparse-opt/Compression/Permutation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

using namespace sparse_opt;

/// So many that the damping is slight.
static constexpr int64_t kNumTokens = 4000;

static void expectPattern(const Matrix &weight, const Matrix &mask,
                          GroupPattern pattern) {
  for (int64_t i = 0; i < weight.rows; ++i)
    for (int64_t first = 0; first < weight.columns;
         first += pattern.groupSize) {
      float kept = 0;
      for (int64_t j = first; j < first + pattern.groupSize; ++j) {
        kept += mask(i, j);
        EXPECT_TRUE(mask(i, j) == 1 || weight(i, j) == 0);
      }
      EXPECT_EQ(kept, pattern.kept);
    }
}

TEST(Pruners, EachBeatsTheSimplerOne) {
  Matrix hessian = drawHessian(48, kNumTokens), dense = drawMatrix(20, 48, 2);
  std::vector<float> energies(48);
  for (int64_t j = 0; j < 48; ++j)
    energies[j] = hessian(j, j);
  for (GroupPattern pattern : {GroupPattern{2, 4}, {1, 2}, {1, 3}, {4, 8}}) {
    Matrix wanda = dense, sparsegpt = dense, searched = dense;
    expectPattern(wanda, pruneByWanda(wanda, energies, pattern), pattern);
    expectPattern(sparsegpt,
                  pruneBySparseGPT(sparsegpt, ErrorFeedback(hessian), pattern),
                  pattern);
    expectPattern(searched,
                  MaskSearch(hessian, kNumTokens).prune(searched, pattern),
                  pattern);
    EXPECT_LT(getOutputError(sparsegpt, dense, hessian),
              getOutputError(wanda, dense, hessian));
    EXPECT_LT(getOutputError(searched, dense, hessian),
              0.9 * getOutputError(sparsegpt, dense, hessian));
  }
}

TEST(MaskSearch, LeavesNothingToGainFromAnyKeptEntry) {
  Matrix hessian = drawHessian(48, kNumTokens), dense = drawMatrix(1, 48, 2);
  Matrix weight = dense;
  Matrix mask = MaskSearch(hessian, kNumTokens).prune(weight, {2, 4});
  double least = getOutputError(weight, dense, hessian);
  for (int64_t j = 0; j < 48; ++j)
    for (float change : {-0.03f, 0.03f}) {
      Matrix moved = weight;
      moved(0, j) += change * mask(0, j);
      EXPECT_GE(getOutputError(moved, dense, hessian), 0.999 * least);
    }
}

TEST(MaskSearch, CorrectsALinearDrift) {
  Matrix hessian = drawHessian(16, kNumTokens), wanted = drawMatrix(3, 16, 2);
  Matrix weight(3, 16), drift(3, 16), none(3, 16);
  multiply(wanted.all(), hessian.all(), drift.all());
  MaskSearch(hessian, kNumTokens).correct(weight, drift);
  EXPECT_LT(getOutputError(weight, wanted, hessian),
            1e-2 * getOutputError(none, wanted, hessian));
}

TEST(Pruners, FeedbackNeverRefillsAPrunedEntry) {
  Matrix hessian = drawHessian(48, kNumTokens), pruned = drawMatrix(40, 48, 2);
  Matrix mask = MaskSearch(hessian, kNumTokens).prune(pruned, {2, 4});
  RoundingGrid grid = {Matrix(40, 48), {-8, 7}};
  std::ranges::fill(grid.steps.values, 0.5f);
  Matrix fed = pruned, nearest = pruned;
  roundWithFeedback(
      fed, ErrorFeedback(hessian, {.order = getActivationOrder(hessian)}), grid,
      &mask);
  expectPattern(fed, mask, {2, 4});
  for (float value : fed.values)
    EXPECT_EQ(2 * value, std::clamp(std::round(2 * value), -8.0f, 7.0f));
  for (float &value : nearest.values)
    value = std::clamp(std::round(2 * value), -8.0f, 7.0f) / 2;
  EXPECT_LT(getOutputError(fed, pruned, hessian),
            getOutputError(nearest, pruned, hessian));
}

static Matrix drawScores(int64_t rows, int64_t columns) {
  Matrix scores = drawMatrix(rows, columns, 3);
  for (float &score : scores.values)
    score = std::abs(score);
  return scores;
}

/// The two highest of each four, by sorting.
static double sumKept(const Matrix &scores, std::span<const int64_t> order) {
  double sum = 0;
  for (int64_t i = 0; i < scores.rows; ++i)
    for (size_t j = 0; j + 4 <= order.size(); j += 4) {
      std::array group = {scores(i, order[j]), scores(i, order[j + 1]),
                          scores(i, order[j + 2]), scores(i, order[j + 3])};
      std::ranges::sort(group);
      sum += double(group[2]) + group[3];
    }
  return sum;
}

TEST(Permutation, LeavesNoSwapOfEightChannelsThatGains) {
  Matrix scores = drawScores(19, 8);
  std::vector<int64_t> found = findChannelOrder(scores.all(), {2, 4});
  for (int a = 0; a < 4; ++a)
    for (int b = 4; b < 8; ++b) {
      std::vector<int64_t> swapped = found;
      std::swap(swapped[a], swapped[b]);
      EXPECT_LE(sumKept(scores, swapped), sumKept(scores, found));
    }
}

TEST(Permutation, SpreadsLargeChannelsAndLeavesARaggedEnd) {
  Matrix scores = drawScores(30, 202);
  for (int64_t j = 0; j < 100; ++j)
    for (float &score : scores.column(j))
      score += 10;
  std::vector<int64_t> order = findChannelOrder(scores.all(), {2, 4}),
                       same(202);
  std::iota(same.begin(), same.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(order, same));
  EXPECT_EQ(order.back(), 201);
  EXPECT_EQ(order, findChannelOrder(scores.all(), {2, 4}));
  EXPECT_GT(sumKept(scores, order), 30 * 100 * 10);
  EXPECT_NEAR(getKeptScore(scores.all(), {2, 4}, order), sumKept(scores, order),
              1e-3);
}

TEST(Permutation, LeavesWhatLosesNothing) {
  Matrix scores = drawScores(5, 16);
  for (int64_t j = 0; j < 16; j += 2)
    std::ranges::fill(scores.column(j), 0.0f);
  EXPECT_TRUE(std::ranges::is_sorted(findChannelOrder(scores.all(), {2, 4})));
}
