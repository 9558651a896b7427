//===- Matrix.cpp - Dense linear algebra ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// OpenBLAS divides its work by the number of threads, which changes how sums
// round. So it runs on one thread here, on strips that depend only on sizes.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Matrix.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cblas.h>
#include <lapacke.h>
#include <sys/mman.h>
#include <thread>

using namespace sparse_opt;

/// BLAS counts in `int`, and wants a stride of at least one.
static int count(int64_t size) { return static_cast<int>(size); }
static int getStride(ConstBlock block) {
  return std::max(count(block.stride), 1);
}

/// OpenBLAS maps 128 MiB for each caller, and tries for ever if it cannot.
static bool hasRoomFor(int64_t numThreads) {
  constexpr size_t kBufferAndStack = 144 << 20;
  size_t size = numThreads * kBufferAndStack;
  void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED && !munmap(start, size);
}

/// Keeps OpenBLAS to its caller's thread. Returns how many threads may call it.
static int64_t takeThreads(int64_t wanted = 1) {
  static const int numThreads = openblas_get_num_threads();
  openblas_set_num_threads(1);
  for (int64_t n = std::min<int64_t>(wanted, numThreads); n > 0; n /= 2)
    if (hasRoomFor(n))
      return n;
  throw std::bad_alloc();
}

template <typename Task>
static void runTasks(int64_t numTasks, Task task) {
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t index = next++; index < numTasks; index = next++)
      task(index);
  };
  std::vector<std::jthread> helpers(takeThreads(numTasks) - 1);
  for (std::jthread &helper : helpers)
    helper = std::jthread(work);
  work();
}

namespace {
/// Divides `size` rows or columns, each of `cost` multiplications. Every strip
/// packs the other operand again, so they are wide.
struct Strips {
  Strips(int64_t size, int64_t cost) : size(size) {
    constexpr int64_t kWidth = 384, kLeastCost = 1 << 22, kMostStrips = 32;
    if (size >= kWidth / 2)
      count = std::bit_floor<uint64_t>(
          std::clamp<int64_t>(std::min(std::max<int64_t>(size / kWidth, 2),
                                       size * cost / kLeastCost),
                              1, kMostStrips));
  }

  int64_t getStart(int64_t strip) const {
    constexpr int64_t kRegisterTile = 8;
    return strip == count
               ? size
               : size * strip / count / kRegisterTile * kRegisterTile;
  }

  template <typename Visit>
  void forEach(Visit visit) const {
    runTasks(count, [&](int64_t strip) {
      visit(getStart(strip), getStart(strip + 1));
    });
  }

  int64_t size, count = 1;
};

/// The parts of a lower triangle that is cut in half both ways.
template <typename T>
struct Halves {
  explicit Halves(BlockOf<T> lower)
      : half(lower.rows / 2),
        top(lower.sliceRows(0, half).sliceColumns(0, half)),
        corner(lower.sliceRows(half, lower.rows).sliceColumns(0, half)),
        bottom(
            lower.sliceRows(half, lower.rows).sliceColumns(half, lower.rows)) {}

  int64_t half;
  BlockOf<T> top, corner, bottom;
};
} // namespace

/// LAPACK takes a triangle up to this size whole.
static constexpr int64_t kSmallTriangle = 256;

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

static void multiplyWhole(ConstBlock left, ConstBlock right, Block result,
                          float factor, float keep, Transpose transpose) {
  bool flipsLeft = transpose == Transpose::Left;
  cblas_sgemm(CblasColMajor, flipsLeft ? CblasTrans : CblasNoTrans,
              transpose == Transpose::Right ? CblasTrans : CblasNoTrans,
              count(result.rows), count(result.columns),
              count(flipsLeft ? left.rows : left.columns), factor, left.data,
              getStride(left), right.data, getStride(right), keep, result.data,
              getStride(result));
}

void sparse_opt::multiply(ConstBlock left, ConstBlock right, Block result,
                          float factor, float keep, Transpose transpose) {
  bool flipsLeft = transpose == Transpose::Left,
       flipsRight = transpose == Transpose::Right;
  int64_t depth = flipsLeft ? left.rows : left.columns;
  if (result.rows >= result.columns)
    return Strips(result.rows, result.columns * depth)
        .forEach([&](int64_t begin, int64_t end) {
          multiplyWhole(flipsLeft ? left.sliceColumns(begin, end)
                                  : left.sliceRows(begin, end),
                        right, result.sliceRows(begin, end), factor, keep,
                        transpose);
        });
  Strips(result.columns, result.rows * depth)
      .forEach([&](int64_t begin, int64_t end) {
        multiplyWhole(left,
                      flipsRight ? right.sliceRows(begin, end)
                                 : right.sliceColumns(begin, end),
                      result.sliceColumns(begin, end), factor, keep, transpose);
      });
}

static void addSquare(ConstBlock vectors, Block sum, float factor) {
  Strips strips(sum.columns, sum.rows * vectors.columns / 2);
  // The rectangles below the diagonal are the longer tasks, so they go first.
  int64_t numRectangles = strips.count - 1;
  runTasks(numRectangles + strips.count, [&](int64_t task) {
    int64_t strip = task < numRectangles ? task : task - numRectangles;
    int64_t begin = strips.getStart(strip), end = strips.getStart(strip + 1);
    ConstBlock own = vectors.sliceRows(begin, end);
    Block columns = sum.sliceColumns(begin, end);
    if (task < numRectangles)
      return multiplyWhole(vectors.sliceRows(end, sum.rows), own,
                           columns.sliceRows(end, sum.rows), factor, /*keep=*/1,
                           Transpose::Right);
    cblas_ssyrk(CblasColMajor, CblasLower, CblasNoTrans, count(own.rows),
                count(own.columns), factor, own.data, getStride(own),
                /*beta=*/1, columns.sliceRows(begin, end).data, getStride(sum));
  });
}

void sparse_opt::addOuterProducts(ConstBlock vectors, Matrix &sum) {
  addSquare(vectors, sum.all(), /*factor=*/1);
}

void sparse_opt::mirrorLower(Matrix &matrix) {
  constexpr int64_t kTile = 16;
  for (int64_t first = 0; first < matrix.columns; first += kTile)
    for (int64_t i = first; i < matrix.rows; ++i)
      for (int64_t j = first; j < std::min(first + kTile, i); ++j)
        matrix(j, i) = matrix(i, j);
}

/// Multiplies `rows` from the right by the inverse of `lower` or its transpose.
/// Halving leaves most of the work to products, which BLAS does best.
static void solveTriangle(ConstBlock lower, Block rows, bool isTransposed) {
  constexpr int64_t kSmallest = 64;
  int64_t size = lower.rows;
  if (size <= kSmallest)
    return cblas_strsm(CblasColMajor, CblasRight, CblasLower,
                       isTransposed ? CblasTrans : CblasNoTrans, CblasNonUnit,
                       count(rows.rows), count(size), /*alpha=*/1, lower.data,
                       getStride(lower), rows.data, getStride(rows));

  auto [half, top, corner, bottom] = Halves(lower);
  Block first = rows.sliceColumns(0, half),
        second = rows.sliceColumns(half, size);
  if (!isTransposed) {
    std::swap(top, bottom);
    std::swap(first, second);
  }
  solveTriangle(top, first, isTransposed);
  multiplyWhole(first, corner, second, /*factor=*/-1, /*keep=*/1,
                isTransposed ? Transpose::Right : Transpose::None);
  solveTriangle(bottom, second, isTransposed);
}

/// Runs `visit` on strips of `rows`, which it multiplies by a triangle.
template <typename Visit>
static void forEachRowStrip(Block rows, Visit visit) {
  Strips(rows.rows, rows.columns * rows.columns / 2)
      .forEach([&](int64_t begin, int64_t end) {
        visit(rows.sliceRows(begin, end));
      });
}

static bool factorTriangle(Block lower) {
  if (lower.rows <= kSmallTriangle)
    return LAPACKE_spotrf_work(LAPACK_COL_MAJOR, 'L', count(lower.rows),
                               lower.data, getStride(lower)) == 0;
  Halves parts(lower);
  if (!factorTriangle(parts.top))
    return false;
  forEachRowStrip(parts.corner, [&](Block rows) {
    solveTriangle(parts.top, rows, /*isTransposed=*/true);
  });
  addSquare(parts.corner, parts.bottom, /*factor=*/-1);
  return factorTriangle(parts.bottom);
}

bool sparse_opt::factorCholesky(Matrix &matrix) {
  takeThreads();
  return factorTriangle(matrix.all());
}

void sparse_opt::solveCholesky(const Matrix &factor, Block rows) {
  forEachRowStrip(rows, [&](Block strip) {
    solveTriangle(factor.all(), strip, /*isTransposed=*/true);
    solveTriangle(factor.all(), strip, /*isTransposed=*/false);
  });
}

static void invertTriangle(Block lower) {
  if (lower.rows <= kSmallTriangle) {
    LAPACKE_strtri_work(LAPACK_COL_MAJOR, 'L', 'N', count(lower.rows),
                        lower.data, getStride(lower));
    return;
  }
  Halves parts(lower);
  forEachRowStrip(parts.corner, [&](Block rows) {
    solveTriangle(parts.top, rows, /*isTransposed=*/false);
  });
  invertTriangle(parts.top);
  invertTriangle(parts.bottom);
  Strips(parts.half, parts.half * parts.half / 2)
      .forEach([&](int64_t begin, int64_t end) {
        Block strip = parts.corner.sliceColumns(begin, end);
        cblas_strmm(CblasColMajor, CblasLeft, CblasLower, CblasNoTrans,
                    CblasNonUnit, count(strip.rows), count(strip.columns),
                    /*alpha=*/-1, parts.bottom.data, getStride(lower),
                    strip.data, getStride(strip));
      });
}

void sparse_opt::invertLower(Matrix &matrix) {
  takeThreads();
  invertTriangle(matrix.all());
}
