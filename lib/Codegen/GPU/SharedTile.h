//===- SharedTile.h - Operand tiles in shared memory ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H

#include "DeviceBuilder.h"

namespace mlir::asp {

/// A matrix of `f16` or `bf16` in global memory: two dimensions of a dense
/// buffer. So if `columnStride` is one, rows start at multiples of `columns`.
struct GlobalMatrix {
  Pointer data;
  Int rows, columns;
  Int rowStride, columnStride;

  GlobalMatrix transpose() const {
    return {data, columns, rows, columnStride, rowStride};
  }
  bool hasContiguousRows() const { return columnStride.getConstant() == 1; }
};

/// How the four 8x8 matrices of one load lie in a tile.
enum class MatrixOrder {
  /// 16x16, left half first.
  ColumnMajor,
  /// 16x16, top half first.
  RowMajor,
  /// 8x32.
  SingleRow
};

/// A row-major tile whose sizes are multiples of 16. The 16-byte chunks of each
/// row are permuted so that the same chunk of eight neighbouring rows, which is
/// what `ldmatrix` reads at once, covers all banks.
class SharedTile {
public:
  SharedTile(DeviceBuilder &builder, Pointer bytes, int64_t rows,
             int64_t columns)
      : builder(builder), bytes(bytes), rows(rows), columns(columns) {}

  static int64_t getBytes(int64_t rows, int64_t columns) {
    return rows * columns * kOperandBytes;
  }

  /// Has the block copy the part of `source` that starts at the given multiples
  /// of the tile's sizes, with zeros beyond its edges. The copy may be
  /// asynchronous, and is part of the open group.
  void fill(const GlobalMatrix &source, Int firstRow, Int firstColumn) const;

  /// Has the warp load four matrices, from a row and a column that are
  /// multiples of eight.
  Values load(Int row, Int column, MatrixOrder order,
              bool transpose = false) const;

private:
  /// Copies in pieces of `width` elements, which must divide a row of `source`.
  void fillAsync(const GlobalMatrix &source, Int firstRow, Int firstColumn,
                 int64_t width) const;
  /// Copies element by element, for any strides.
  void fillByGather(const GlobalMatrix &source, Int firstRow,
                    Int firstColumn) const;
  Pointer getChunk(Int row, Int chunk) const;

  DeviceBuilder &builder;
  Pointer bytes;
  int64_t rows, columns;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H
