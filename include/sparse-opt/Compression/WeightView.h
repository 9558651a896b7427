//===- WeightView.h - A weight as rows along its reduction ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_WEIGHTVIEW_H
#define SPARSE_OPT_COMPRESSION_WEIGHTVIEW_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace sparse_opt {

enum class FloatFormat { F16, BF16, F32, F64 };

/// A rectangle of one of the matrices of a `WeightView`.
struct Tile {
  /// The index of its first element in the tensor.
  int64_t offset;
  int64_t rows, columns;
};

/// Calls `task` with each index below `count`, in any order and on any thread.
using ParallelFor =
    std::function<void(size_t count, const std::function<void(size_t)> &task)>;

/// Shows a row-major tensor, without copying it, as a stack of matrices whose
/// rows run along the reduction axis.
class WeightView {
public:
  /// `featureAxis` numbers the rows. Without one, each matrix is a single row.
  /// With `parallelFor`, work on a large tensor is shared among threads.
  WeightView(std::span<const std::byte> data, FloatFormat format,
             std::span<const int64_t> shape, size_t reductionAxis,
             std::optional<size_t> featureAxis,
             ParallelFor parallelFor = nullptr);

  int64_t getNumElements() const;
  int64_t getNumColumns() const { return columns; }

  /// Whether memory holds the matrices column by column.
  bool isColumnMajor() const { return rows > 1 && rowStride < columnStride; }
  /// The same tensor with rows and columns swapped.
  WeightView transpose() const;

  /// Cuts every matrix into tiles of at most `height` by `width`.
  std::vector<Tile> getTiles(int64_t height, int64_t width) const;

  /// Hands those tiles to `visit` in batches, possibly on several threads.
  void
  visitTiles(int64_t height, int64_t width,
             const std::function<void(std::span<const Tile>)> &visit) const;

  /// Fills `magnitudes`, whose rows are `width` long, with the absolute values
  /// of `tile` and zeros after them. A NaN counts as an infinity.
  void loadMagnitudes(Tile tile, int64_t width,
                      std::span<double> magnitudes) const;

  /// Copies `tile` from `bits`, whose rows are `width` long, to its place in
  /// `mask`, which is laid out like the tensor.
  void storeMask(Tile tile, int64_t width, std::span<const uint8_t> bits,
                 std::span<uint8_t> mask) const;

  /// Whether some group of `size` neighbours in a row has more than `limit`
  /// entries besides +0.0 and -0.0.
  bool hasDenserGroup(unsigned limit, unsigned size) const;

  /// Whether the tensor has no NaN and no infinity.
  bool isFinite() const;

  /// Copies the tensor to `output`, with +0.0 wherever `mask` is zero.
  void applyMask(std::span<const uint8_t> mask,
                 std::span<std::byte> output) const;

private:
  /// Cuts `count` items of `elements` each into ranges worth a task.
  void visitRanges(int64_t count, int64_t elements,
                   const std::function<void(int64_t, int64_t)> &visit) const;

  ParallelFor parallelFor;
  std::span<const std::byte> data;
  FloatFormat format;
  std::vector<int64_t> matrixOffsets;
  int64_t rows = 1, rowStride = 0, columns = 1, columnStride = 0;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_WEIGHTVIEW_H
