//===- ErrorFeedback.cpp - Compresses column by column --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/ErrorFeedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace sparse_opt;

static std::vector<int64_t> getIdentityOrder(int64_t size) {
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int64_t> sparse_opt::getActivationOrder(const Matrix &hessian) {
  std::vector<int64_t> order = getIdentityOrder(hessian.columns);
  std::ranges::sort(order, {},
                    [&](int64_t j) { return std::pair(-hessian(j, j), j); });
  return order;
}

int64_t sparse_opt::countDeadInputs(const Matrix &hessian) {
  int64_t count = 0;
  for (int64_t j = 0; j < hessian.columns; ++j)
    count += hessian(j, j) == 0;
  return count;
}

ErrorFeedback::ErrorFeedback(const Matrix &hessian, FeedbackOptions options)
    : damping(options.damping), order(std::move(options.order)) {
  int64_t size = hessian.columns;
  if (order.empty())
    order = getIdentityOrder(size);
  double mean = 0;
  for (int64_t j = 0; j < size; ++j) {
    mean += hessian(j, j) / static_cast<double>(size);
    if (options.clearDeadInputs && hessian(order[j], order[j]) == 0)
      dead.push_back(j);
  }

  // With rows and columns reversed, U is the inverse of the Cholesky factor.
  // That takes half the work of inverting first, and rounds less.
  std::vector<int64_t> reversed(order.rbegin(), order.rend());
  constexpr float kLeastDamping = 1e-4f;
  for (;; damping = std::max(10 * damping, kLeastDamping)) {
    upper = Matrix();
    upper = permuteSymmetric(hessian, reversed);
    if (mean > 0)
      for (float &value : upper.values)
        value = static_cast<float>(value / mean);
    for (int64_t j = 0; j < size; ++j)
      upper(j, j) = upper(j, j) == 0 ? 1 : upper(j, j) + damping;
    if (factorCholesky(upper) || !std::isfinite(damping))
      break;
  }
  invertLower(upper);
  std::ranges::reverse(upper.values);
  for (int64_t j = 0; j < size; ++j)
    pivots.push_back(upper(j, j));
}

/// Halving the range turns nearly all of the feedback into large products.
void ErrorFeedback::sweep(Block weight, Block errors, int64_t begin,
                          int64_t end, int64_t groupSize,
                          const Step &step) const {
  auto feed = [&](int64_t middle, int64_t first) {
    multiply(errors.sliceColumns(first, middle),
             upper.all().sliceRows(first, middle).sliceColumns(middle, end),
             weight.sliceColumns(middle, end), /*factor=*/-1, /*keep=*/1);
  };
  if (int64_t numGroups = (end - begin - 1) / groupSize + 1; numGroups > 1) {
    int64_t middle = begin + numGroups / 2 * groupSize;
    sweep(weight, errors, begin, middle, groupSize, step);
    feed(middle, begin);
    return sweep(weight, errors, middle, end, groupSize, step);
  }

  for (int64_t j = begin; j < end; ++j) {
    std::span<float> current = weight.column(j), scratch = errors.column(j);
    std::ranges::copy(current, scratch.begin());
    step(j, weight, scratch);
    float reciprocal = 1 / pivots[j];
    for (int64_t i = 0; i < weight.rows; ++i) {
      float error = (current[i] - scratch[i]) * reciprocal;
      current[i] = scratch[i];
      scratch[i] = error;
    }
    feed(j + 1, j);
  }
}

void ErrorFeedback::sweep(Matrix &weight, int64_t groupSize,
                          const Step &step) const {
  weight = permuteColumns(weight, order);
  for (int64_t position : dead)
    std::ranges::fill(weight.column(position), 0.0f);
  {
    Matrix errors(weight.rows, weight.columns);
    sweep(weight.all(), errors.all(), 0, weight.columns, groupSize, step);
  }
  weight = permuteColumns(weight, invertOrder(order));
}
