//===- MaskSearch.cpp - Searches for a mask, and refits -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With H the damped statistics and T the target, this minimises the trace of
// (W - T) H (W - T)ᵀ over all W with the pattern. A dense copy of W and a
// sparse one take turns: the first lowers the error while a penalty ties it to
// the second, which is its projection. The penalty starts low, so that masks
// change freely, and rises until they settle.
//
//===----------------------------------------------------------------------===//

#include "Groups.h"

#include <algorithm>
#include <cmath>

using namespace sparse_opt;

/// The share of the mean energy that every input is taken to have besides its
/// own, so that one that was quiet or dead does not count as free.
static constexpr float kEnergyFloor = 0.05f;
/// The damping is the first of these, plus the second for each input per token.
static constexpr float kLeastDamping = 0.005f, kDampingPerInput = 0.6f;

static constexpr float kFirstPenalty = 0.12f, kLastPenalty = 0.7f;
static constexpr int kNumPenalties = 6, kStepsPerPenalty = 4;
static constexpr int kNumRefitSteps = 6;

MaskSearch::MaskSearch(const Matrix &hessian, int64_t numTokens)
    : hessian(hessian),
      damping(kLeastDamping + kDampingPerInput *
                                  static_cast<float>(hessian.columns) /
                                  static_cast<float>(numTokens)) {
  double mean = 0;
  for (int64_t j = 0; j < hessian.columns; ++j)
    mean += hessian(j, j) / static_cast<double>(hessian.columns);
  for (int64_t j = 0; j < hessian.columns; ++j)
    norms.push_back(
        static_cast<float>(std::sqrt(hessian(j, j) + kEnergyFloor * mean)));
}

void MaskSearch::normalize(float shift, Matrix &result) const {
  if (result.rows == 0)
    result = Matrix(hessian.rows, hessian.columns);
  std::vector<float> inverse = norms;
  for (float &value : inverse)
    value = 1 / value;
  for (int64_t j = 0; j < hessian.columns; ++j) {
    for (int64_t i = 0; i < hessian.rows; ++i)
      result(i, j) = hessian(i, j) * inverse[i] * inverse[j];
    result(j, j) += damping + shift;
  }
}

/// Multiplies each column by its factor, or divides it.
static void scale(Matrix &matrix, std::span<const float> factors, bool divide) {
  for (int64_t j = 0; j < matrix.columns; ++j) {
    float factor = divide ? 1 / factors[j] : factors[j];
    for (float &value : matrix.column(j))
      value *= factor;
  }
}

void MaskSearch::correct(Matrix &weight, Matrix drift) const {
  Matrix factor;
  normalize(/*shift=*/0, factor);
  if (!factorCholesky(factor))
    return;
  scale(drift, norms, /*divide=*/true);
  solveCholesky(factor, drift.all());
  scale(drift, norms, /*divide=*/true);
  for (size_t i = 0; i < weight.values.size(); ++i)
    weight.values[i] += drift.values[i];
}

/// Leaves the last sparse copy in `weight`. `factor` is room to work in.
Matrix MaskSearch::findMask(const Matrix &target, GroupPattern pattern,
                            Matrix &weight, Matrix &factor) const {
  Matrix mask(target.rows, target.columns), work = mask, dual = mask;
  const std::vector<float> &t = target.values;
  std::vector<float> &z = weight.values, &u = dual.values, &w = work.values;
  // Splits the dense copy plus the multipliers into the sparse copy and the new
  // multipliers.
  auto project = [&] {
    std::ranges::transform(w, u.begin(), [](float x) { return std::abs(x); });
    keepHighest(dual.all(), pattern, mask.all());
    for (size_t i = 0; i < t.size(); ++i) {
      z[i] = w[i] * mask.values[i];
      u[i] = w[i] - z[i];
    }
  };
  w = t;
  project();
  std::ranges::fill(u, 0.0f);

  float penalty = kFirstPenalty, growth = std::pow(kLastPenalty / kFirstPenalty,
                                                   1.0f / (kNumPenalties - 1));
  for (int round = 0; round < kNumPenalties; ++round, penalty *= growth) {
    normalize(penalty, factor);
    if (!factorCholesky(factor))
      continue;
    for (int step = 0; step < kStepsPerPenalty; ++step) {
      for (size_t i = 0; i < t.size(); ++i)
        w[i] = penalty * (z[i] - u[i] - t[i]);
      solveCholesky(factor, work.all());
      for (size_t i = 0; i < t.size(); ++i)
        w[i] += t[i] + u[i];
      project();
    }
    for (float &value : u)
      value /= growth;
  }
  return mask;
}

/// The dot product of each row of `lhs` with that of `rhs`.
static std::vector<float> dotRows(const Matrix &lhs, const Matrix &rhs) {
  std::vector<float> sums(lhs.rows);
  for (int64_t j = 0; j < lhs.columns; ++j)
    for (int64_t i = 0; i < lhs.rows; ++i)
      sums[i] += lhs(i, j) * rhs(i, j);
  return sums;
}

static std::vector<float> divide(std::vector<float> lhs,
                                 std::span<const float> rhs) {
  for (size_t i = 0; i < lhs.size(); ++i)
    lhs[i] = rhs[i] > 0 ? lhs[i] / rhs[i] : 0;
  return lhs;
}

/// Conjugate gradients on the kept entries of all rows at once.
static void refit(Matrix &weight, Matrix target, const Matrix &mask,
                  const Matrix &hessian) {
  Matrix direction = std::move(target), residual(weight.rows, weight.columns),
         product = residual;
  for (size_t i = 0; i < weight.values.size(); ++i)
    direction.values[i] -= weight.values[i];
  multiply(direction.all(), hessian.all(), residual.all());
  applyMask(residual.values, mask.values);
  direction = residual;
  std::vector<float> squares = dotRows(residual, residual);
  for (int step = 0; step < kNumRefitSteps; ++step) {
    multiply(direction.all(), hessian.all(), product.all());
    applyMask(product.values, mask.values);
    std::vector<float> lengths = divide(squares, dotRows(direction, product));
    for (int64_t j = 0; j < weight.columns; ++j)
      for (int64_t i = 0; i < weight.rows; ++i) {
        weight(i, j) += lengths[i] * direction(i, j);
        residual(i, j) -= lengths[i] * product(i, j);
      }
    std::vector<float> before = std::move(squares);
    squares = dotRows(residual, residual);
    std::vector<float> turns = divide(squares, before);
    for (int64_t j = 0; j < weight.columns; ++j)
      for (int64_t i = 0; i < weight.rows; ++i)
        direction(i, j) = residual(i, j) + turns[i] * direction(i, j);
  }
}

Matrix MaskSearch::prune(Matrix &weight, GroupPattern pattern) const {
  // Only the ratios of the norms matter, and sums of squares must not overflow.
  std::vector<float> factors = norms;
  for (float largest = std::ranges::max(norms); float &factor : factors)
    factor /= largest;
  scale(weight, factors, /*divide=*/false);
  Matrix target = weight, square;
  Matrix mask = findMask(target, pattern, weight, square);
  normalize(/*shift=*/0, square);
  refit(weight, std::move(target), mask, square);
  scale(weight, factors, /*divide=*/true);
  applyMask(weight.values, mask.values);
  return mask;
}
