//===- ErrorFeedbackTest.cpp - Tests of error feedback --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/ErrorFeedback.h"

#include "RandomLayer.h"

#include <algorithm>
#include <gtest/gtest.h>

using namespace sparse_opt;

static void roundColumn(int64_t, ConstBlock, std::span<float> column) {
  for (float &value : column)
    value = std::round(value);
}

/// Optimal brain surgery from its definition: in `double`, with an explicit
/// inverse from which each finished column is eliminated.
static Matrix operate(Matrix weight, const Matrix &hessian, double damping,
                      std::span<const int64_t> order) {
  int64_t size = hessian.rows;
  double mean = 0;
  for (int64_t j = 0; j < size; ++j)
    mean += hessian(j, j) / double(size);
  std::vector<double> storage(hessian.values.begin(), hessian.values.end());
  BlockOf<double> inverse = {storage.data(), size, size, size};
  for (int64_t j = 0; j < size; ++j)
    inverse(j, j) += damping * mean;
  auto eliminate = [&](int64_t k) {
    for (int64_t i = 0; i < size; ++i)
      for (int64_t j = 0; j < size; ++j)
        if (i != k && j != k)
          inverse(i, j) -= inverse(i, k) * inverse(k, j) / inverse(k, k);
  };
  for (int64_t k = 0; k < size; ++k) {
    eliminate(k);
    double pivot = inverse(k, k);
    for (int64_t i = 0; i < size; ++i) {
      inverse(i, k) /= -pivot;
      inverse(k, i) /= pivot;
    }
    inverse(k, k) = 1 / pivot;
  }

  for (int64_t position = 0; position < size; ++position) {
    int64_t k = order[position];
    for (int64_t r = 0; r < weight.rows; ++r) {
      double error = (weight(r, k) - std::round(weight(r, k))) / inverse(k, k);
      weight(r, k) = std::round(weight(r, k));
      for (int64_t j : order.subspan(position + 1))
        weight(r, j) -= float(error * inverse(k, j));
    }
    eliminate(k);
  }
  return weight;
}

TEST(ErrorFeedback, MatchesBrainSurgery) {
  Matrix hessian = drawHessian(37, 200), weight = drawMatrix(5, 37, 2);
  for (int64_t groupSize : {1, 4, 16, 64}) {
    for (bool reorder : {false, true}) {
      FeedbackOptions options;
      if (reorder)
        options.order = getActivationOrder(hessian);
      ErrorFeedback feedback(hessian, options);
      Matrix result = weight;
      feedback.sweep(result, groupSize, roundColumn);
      EXPECT_EQ(result.values,
                operate(weight, hessian, 0.01, feedback.getOrder()).values);
    }
  }
}

TEST(ErrorFeedback, ShowsAWholeGroupUpToDate) {
  ErrorFeedback feedback(drawHessian(24, 100));
  auto record = [&](int64_t groupSize) {
    Matrix weight = drawMatrix(1, 24, 2);
    std::vector<float> seen;
    feedback.sweep(weight, groupSize,
                   [&](int64_t j, ConstBlock all, std::span<float> column) {
                     seen.push_back(all(0, j / 4 * 4 + 3));
                     column[0] = 0;
                   });
    return seen;
  };
  std::vector<float> deferred = record(4), eager = record(24);
  for (size_t j = 0; j < eager.size(); ++j)
    EXPECT_NEAR(deferred[j], eager[j], 1e-4);
}

TEST(ErrorFeedback, RaisesTheDampingOfSingularStatistics) {
  Matrix hessian = drawHessian(32, 3), weight = drawMatrix(8, 32, 2);
  ErrorFeedback feedback(hessian, {.damping = 0});
  EXPECT_GT(feedback.getDamping(), 0);
  Matrix result = weight, rounded = weight;
  feedback.sweep(result, 1, roundColumn);
  roundColumn(0, {}, rounded.values);
  EXPECT_LT(getOutputError(result, weight, hessian),
            getOutputError(rounded, weight, hessian));
}

TEST(ErrorFeedback, ClearsDeadInputsOnRequest) {
  Matrix hessian(2, 2);
  hessian(1, 1) = 5;
  EXPECT_EQ(countDeadInputs(hessian), 1);
  for (bool clear : {false, true}) {
    Matrix weight(1, 2);
    weight.values = {3.2f, 1.9f};
    ErrorFeedback(hessian, {.order = {1, 0}, .clearDeadInputs = clear})
        .sweep(weight, 1, roundColumn);
    EXPECT_EQ(weight.values, (std::vector<float>{clear ? 0.0f : 3.0f, 2}));
  }
}

/// The largest entry of `left * right - expected`, summed without BLAS.
static double getResidual(const Matrix &left, const Matrix &right,
                          const Matrix &expected) {
  double largest = 0;
  for (int64_t j = 0; j < expected.columns; ++j) {
    std::vector<double> sums(expected.column(j).begin(),
                             expected.column(j).end());
    for (int64_t k = 0; k < left.columns; ++k)
      for (int64_t i = 0; i < left.rows; ++i)
        sums[i] -= double(left(i, k)) * right(k, j);
    for (double sum : sums)
      largest = std::max(largest, std::abs(sum));
  }
  return largest;
}

static Matrix transpose(const Matrix &matrix) {
  Matrix result(matrix.columns, matrix.rows);
  for (int64_t j = 0; j < matrix.columns; ++j)
    for (int64_t i = 0; i < matrix.rows; ++i)
      result(j, i) = matrix(i, j);
  return result;
}

// The sizes in these two are enough for several strips.
TEST(Matrix, MultipliesInStrips) {
  for (auto [rows, columns] : {std::pair(777, 131), {131, 777}}) {
    Matrix left = drawMatrix(rows, 99, 1), right = drawMatrix(99, columns, 2);
    for (Transpose which :
         {Transpose::None, Transpose::Left, Transpose::Right}) {
      Matrix result(rows, columns);
      multiply((which == Transpose::Left ? transpose(left) : left).all(),
               (which == Transpose::Right ? transpose(right) : right).all(),
               result.all(), /*factor=*/1, /*keep=*/0, which);
      EXPECT_LT(getResidual(left, right, result), 1e-4);
    }
  }
}

TEST(Matrix, FactorsSolvesAndInverts) {
  constexpr int64_t kSize = 555;
  Matrix vectors = drawMatrix(kSize, 2 * kSize, 1), hessian(kSize, kSize);
  addOuterProducts(vectors.all(), hessian);
  mirrorLower(hessian);
  EXPECT_LT(getResidual(vectors, transpose(vectors), hessian), 1e-2);

  Matrix factor = hessian, given = drawMatrix(203, kSize, 2), rows = given;
  ASSERT_TRUE(factorCholesky(factor));
  solveCholesky(factor, rows.all());
  EXPECT_LT(getResidual(rows, hessian, given), 1e-4);

  Matrix identity(kSize, kSize);
  for (int64_t j = 0; j < kSize; ++j) {
    identity(j, j) = 1;
    std::ranges::fill(factor.column(j).first(j), 0.0f);
  }
  Matrix inverse = factor;
  invertLower(inverse);
  EXPECT_LT(getResidual(factor, inverse, identity), 1e-5);

  hessian(kSize - 1, kSize - 1) = 0;
  EXPECT_FALSE(factorCholesky(hessian));
}
