//===- Matrix.h - Dense linear algebra --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The little that the calibrated methods need of BLAS and LAPACK. Matrices are
// column-major. A weight has a row for each output and a column for each input,
// so the solvers, which go input by input, work on contiguous vectors.
//
// Results do not depend on the number of threads. To that end the first call
// takes OpenBLAS's count of threads for itself, and sets OpenBLAS's to one.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_MATRIX_H
#define SPARSE_OPT_COMPRESSION_MATRIX_H

#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

/// A rectangle of a matrix that belongs to someone else.
template <typename T>
struct BlockOf {
  T *data;
  int64_t rows, columns;
  /// From one column to the next.
  int64_t stride;

  T &operator()(int64_t row, int64_t column) const {
    return data[column * stride + row];
  }
  std::span<T> column(int64_t index) const {
    return {data + index * stride, static_cast<size_t>(rows)};
  }
  BlockOf sliceRows(int64_t begin, int64_t end) const {
    return {data + begin, end - begin, columns, stride};
  }
  BlockOf sliceColumns(int64_t begin, int64_t end) const {
    return {data + begin * stride, rows, end - begin, stride};
  }
  operator BlockOf<const T>() const { return {data, rows, columns, stride}; }
};
using Block = BlockOf<float>;
using ConstBlock = BlockOf<const float>;

struct Matrix {
  Matrix() = default;
  /// A matrix of zeros.
  Matrix(int64_t rows, int64_t columns)
      : rows(rows), columns(columns), values(rows * columns) {}

  Block all() { return {values.data(), rows, columns, rows}; }
  ConstBlock all() const { return {values.data(), rows, columns, rows}; }
  float &operator()(int64_t row, int64_t index) { return all()(row, index); }
  float operator()(int64_t row, int64_t index) const {
    return all()(row, index);
  }
  std::span<float> column(int64_t index) { return all().column(index); }
  std::span<const float> column(int64_t index) const {
    return all().column(index);
  }

  int64_t rows = 0, columns = 0;
  std::vector<float> values;
};

/// In these, position `i` of the result is position `order[i]` of `matrix`.
Matrix permuteColumns(const Matrix &matrix, std::span<const int64_t> order);
Matrix permuteSymmetric(const Matrix &matrix, std::span<const int64_t> order);
std::vector<int64_t> invertOrder(std::span<const int64_t> order);

enum class Transpose { None, Left, Right };

/// `result = keep * result + factor * left * right`
void multiply(ConstBlock left, ConstBlock right, Block result, float factor = 1,
              float keep = 0, Transpose transpose = Transpose::None);

/// Adds x xᵀ for each column x of `vectors` to the lower triangle of `sum`.
void addOuterProducts(ConstBlock vectors, Matrix &sum);
/// Copies the lower triangle to the upper.
void mirrorLower(Matrix &matrix);

/// Replaces the lower triangle of a symmetric `matrix` by L, where the matrix
/// is L Lᵀ. Returns false, leaving rubbish, unless it is positive definite.
bool factorCholesky(Matrix &matrix);
/// Multiplies `rows` from the right by the inverse of L Lᵀ.
void solveCholesky(const Matrix &factor, Block rows);
/// Inverts the lower triangle, whose diagonal must have no zero.
void invertLower(Matrix &matrix);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_MATRIX_H
