//===- Matrix.cpp - Dense linear algebra ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Matrix.h"

#include <algorithm>
#include <cblas.h>
#include <lapacke.h>

using namespace sparse_opt;

/// BLAS counts in `int`, and wants a stride of at least one.
static int count(int64_t size) { return static_cast<int>(size); }
static int getStride(ConstBlock block) {
  return std::max(count(block.stride), 1);
}

Matrix sparse_opt::permuteColumns(const Matrix &matrix,
                                  std::span<const int64_t> order) {
  Matrix result(matrix.rows, matrix.columns);
  for (int64_t j = 0; j < matrix.columns; ++j)
    std::ranges::copy(matrix.column(order[j]), result.column(j).begin());
  return result;
}

Matrix sparse_opt::permuteSymmetric(const Matrix &matrix,
                                    std::span<const int64_t> order) {
  Matrix result(matrix.rows, matrix.columns);
  for (int64_t j = 0; j < matrix.columns; ++j)
    for (int64_t i = 0; i < matrix.rows; ++i)
      result(i, j) = matrix(order[i], order[j]);
  return result;
}

std::vector<int64_t> sparse_opt::invertOrder(std::span<const int64_t> order) {
  std::vector<int64_t> inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i)
    inverse[order[i]] = i;
  return inverse;
}

void sparse_opt::multiply(ConstBlock left, ConstBlock right, Block result,
                          float factor, float keep, Transpose transpose) {
  bool flipsLeft = transpose == Transpose::Left;
  cblas_sgemm(CblasColMajor, flipsLeft ? CblasTrans : CblasNoTrans,
              transpose == Transpose::Right ? CblasTrans : CblasNoTrans,
              count(result.rows), count(result.columns),
              count(flipsLeft ? left.rows : left.columns), factor, left.data,
              getStride(left), right.data, getStride(right), keep, result.data,
              getStride(result));
}

void sparse_opt::addOuterProducts(ConstBlock vectors, Matrix &sum) {
  cblas_ssyrk(CblasColMajor, CblasLower, CblasNoTrans, count(sum.rows),
              count(vectors.columns), /*alpha=*/1, vectors.data,
              getStride(vectors), /*beta=*/1, sum.values.data(),
              getStride(sum.all()));
}

void sparse_opt::mirrorLower(Matrix &matrix) {
  constexpr int64_t kTile = 16;
  for (int64_t first = 0; first < matrix.columns; first += kTile)
    for (int64_t i = first; i < matrix.rows; ++i)
      for (int64_t j = first; j < std::min(first + kTile, i); ++j)
        matrix(j, i) = matrix(i, j);
}

bool sparse_opt::factorCholesky(Matrix &matrix) {
  return LAPACKE_spotrf_work(LAPACK_COL_MAJOR, 'L', count(matrix.rows),
                             matrix.values.data(),
                             getStride(matrix.all())) == 0;
}

/// Multiplies `rows` from the right by the inverse of `lower` or its transpose.
/// Halving leaves most of the work to products, which BLAS does best.
static void solveTriangle(ConstBlock lower, Block rows, bool isTransposed) {
  constexpr int64_t kSmallest = 64;
  int64_t size = lower.rows, half = size / 2;
  if (size <= kSmallest)
    return cblas_strsm(CblasColMajor, CblasRight, CblasLower,
                       isTransposed ? CblasTrans : CblasNoTrans, CblasNonUnit,
                       count(rows.rows), count(size), /*alpha=*/1, lower.data,
                       getStride(lower), rows.data, getStride(rows));

  ConstBlock top = lower.sliceRows(0, half).sliceColumns(0, half),
             corner = lower.sliceRows(half, size).sliceColumns(0, half),
             bottom = lower.sliceRows(half, size).sliceColumns(half, size);
  Block first = rows.sliceColumns(0, half),
        second = rows.sliceColumns(half, size);
  if (!isTransposed) {
    std::swap(top, bottom);
    std::swap(first, second);
  }
  solveTriangle(top, first, isTransposed);
  multiply(first, corner, second, /*factor=*/-1, /*keep=*/1,
           isTransposed ? Transpose::Right : Transpose::None);
  solveTriangle(bottom, second, isTransposed);
}

void sparse_opt::solveCholesky(const Matrix &factor, Block rows) {
  solveTriangle(factor.all(), rows, /*isTransposed=*/true);
  solveTriangle(factor.all(), rows, /*isTransposed=*/false);
}

void sparse_opt::invertLower(Matrix &matrix) {
  LAPACKE_strtri_work(LAPACK_COL_MAJOR, 'L', 'N', count(matrix.rows),
                      matrix.values.data(), getStride(matrix.all()));
}
