//===- Pruners.cpp - Wanda, SparseGPT and GPTQ ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Groups.h"
#include "sparse-opt/Compression/Observers.h"

#include <algorithm>
#include <cmath>

using namespace sparse_opt;

void sparse_opt::keepHighest(ConstBlock scores, GroupPattern pattern,
                             Block mask) {
  auto kept = static_cast<float>(pattern.kept);
  for (int64_t j = 0; j < scores.columns; ++j) {
    // Counting the entries that beat each one works on whole columns.
    std::span<const float> own = scores.column(j);
    std::span<float> rank = mask.column(j);
    std::ranges::fill(rank, 0.0f);
    int64_t first = j - j % pattern.groupSize;
    for (int64_t k = first; k < j; ++k)
      for (int64_t i = 0; i < scores.rows; ++i)
        rank[i] += scores(i, k) > own[i] ? 1.0f : 0.0f;
    for (int64_t k = j + 1; k < first + pattern.groupSize; ++k)
      for (int64_t i = 0; i < scores.rows; ++i)
        rank[i] += scores(i, k) >= own[i] ? 1.0f : 0.0f;
    for (float &entry : rank)
      entry = entry < kept ? 1.0f : 0.0f;
  }
}

/// Chooses the mask of the group that starts at column `first`, by magnitude
/// times `importance(column)`.
template <typename Importance>
static void chooseGroup(ConstBlock weight, int64_t first, GroupPattern pattern,
                        Importance importance, Matrix &mask) {
  Matrix scores(weight.rows, pattern.groupSize);
  for (int64_t j = 0; j < scores.columns; ++j) {
    float factor = importance(first + j);
    for (int64_t i = 0; i < scores.rows; ++i)
      scores(i, j) = std::abs(weight(i, first + j)) * factor;
  }
  keepHighest(scores.all(), pattern,
              mask.all().sliceColumns(first, first + scores.columns));
}

static void roundColumn(std::span<float> values, const RoundingGrid &grid,
                        int64_t column) {
  ScaleLayout each = {{{std::ssize(values), /*stride=*/1}}};
  std::vector<float> zeroPoints(values.size());
  quantize(values, each, grid.steps.column(column), zeroPoints, grid.range);
  dequantize(values, each, grid.steps.column(column), zeroPoints);
}

std::vector<float>
sparse_opt::findLeastErrorBounds(std::span<const float> values,
                                 const ScaleLayout &layout, CodeRange range) {
  std::vector<float> maxima = getMaxima(values, layout), bounds = maxima;
  // With many codes, clipping costs more than the finer steps gain.
  constexpr float kFewCodes = 15;
  if (range.highest > kFewCodes)
    return bounds;

  std::vector<float> least(maxima.size(), INFINITY), zeroPoints(maxima.size());
  for (float share : {1.0f, 0.93f, 0.86f, 0.79f, 0.72f}) {
    std::vector<float> scales, errors(maxima.size()),
        rounded(values.begin(), values.end());
    for (float largest : maxima)
      scales.push_back(getScale(share * largest, range));
    quantize(rounded, layout, scales, zeroPoints, range);
    layout.forEach([&](int64_t element, int64_t scale) {
      float error = rounded[element] * scales[scale] - values[element];
      errors[scale] += error * error;
    });
    for (size_t i = 0; i < maxima.size(); ++i)
      if (errors[i] < least[i])
        std::tie(least[i], bounds[i]) = std::pair(errors[i], share * maxima[i]);
  }
  return bounds;
}

Matrix sparse_opt::pruneByWanda(Matrix &weight, std::span<const float> energies,
                                GroupPattern pattern) {
  Matrix mask(weight.rows, weight.columns);
  for (int64_t first = 0; first < weight.columns; first += pattern.groupSize)
    chooseGroup(
        weight.all(), first, pattern,
        [&](int64_t j) { return std::sqrt(energies[j]); }, mask);
  applyMask(weight.values, mask.values);
  return mask;
}

Matrix sparse_opt::pruneBySparseGPT(Matrix &weight,
                                    const ErrorFeedback &feedback,
                                    GroupPattern pattern,
                                    const RoundingGrid *grid) {
  Matrix mask(weight.rows, weight.columns);
  feedback.sweep(
      weight, pattern.groupSize,
      [&](int64_t position, ConstBlock current, std::span<float> column) {
        if (position % pattern.groupSize == 0)
          chooseGroup(
              current, position, pattern,
              [&](int64_t j) { return 1 / feedback.getPivots()[j]; }, mask);
        if (grid)
          roundColumn(column, *grid, position);
        applyMask(column, mask.column(position));
      });
  return mask;
}

void sparse_opt::roundWithFeedback(Matrix &weight,
                                   const ErrorFeedback &feedback,
                                   const RoundingGrid &grid,
                                   const Matrix *mask) {
  feedback.sweep(weight, /*groupSize=*/1,
                 [&](int64_t position, ConstBlock, std::span<float> column) {
                   int64_t j = feedback.getOrder()[position];
                   roundColumn(column, grid, j);
                   if (mask)
                     applyMask(column, mask->column(j));
                 });
}
