//===- RandomLayer.h - Layers for the tests of solvers ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TEST_UNIT_COMPRESSION_RANDOMLAYER_H
#define SPARSE_OPT_TEST_UNIT_COMPRESSION_RANDOMLAYER_H

#include "sparse-opt/Compression/Matrix.h"

#include <random>

namespace sparse_opt {

inline Matrix drawMatrix(int64_t rows, int64_t columns, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Matrix matrix(rows, columns);
  for (float &value : matrix.values)
    value = normal(random);
  return matrix;
}

/// The statistics of `numSamples` correlated inputs, summed without BLAS.
inline Matrix drawHessian(int64_t size, int64_t numSamples) {
  Matrix inputs = drawMatrix(size, numSamples, /*seed=*/1), sum(size, size);
  for (int64_t sample = 0; sample < numSamples; ++sample) {
    std::span<float> x = inputs.column(sample);
    for (int64_t i = 1; i < size; ++i)
      x[i] += 0.9f * x[i - 1];
    for (int64_t j = 0; j < size; ++j)
      for (int64_t i = 0; i < size; ++i)
        sum(i, j) += x[i] * x[j];
  }
  return sum;
}

/// The sum of squares by which the outputs of two weights differ.
inline double getOutputError(const Matrix &lhs, const Matrix &rhs,
                             const Matrix &hessian) {
  double sum = 0;
  for (int64_t r = 0; r < lhs.rows; ++r)
    for (int64_t j = 0; j < lhs.columns; ++j)
      for (int64_t i = 0; i < lhs.columns; ++i)
        sum += double(lhs(r, i) - rhs(r, i)) * hessian(i, j) *
               (lhs(r, j) - rhs(r, j));
  return sum;
}

} // namespace sparse_opt

#endif // SPARSE_OPT_TEST_UNIT_COMPRESSION_RANDOMLAYER_H
