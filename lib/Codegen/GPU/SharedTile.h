//===- SharedTile.h - Operand tiles in shared memory ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H

#include "DeviceBuilder.h"

namespace mlir::asp {

/// A matrix in global memory: two dimensions of a dense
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

/// How the matrices of one load, each 8 rows of a chunk, lie in a tile.
enum class MatrixOrder {
  /// Two by two, left half first.
  ColumnMajor,
  /// Two by two, top half first.
  RowMajor,
  /// Four side by side.
  SingleRow,
  /// Two side by side.
  Pair
};

/// A row-major tile with a multiple of 8 rows and of 16 columns. The 16-byte
/// chunks of each row are permuted so that the same chunk of eight neighbouring
/// rows, which is what `ldmatrix` reads at once, covers all banks.
class SharedTile {
public:
  SharedTile(DeviceBuilder &builder, Pointer bytes, int64_t rows,
             int64_t columns, int64_t elementBytes = 2)
      : builder(builder), bytes(bytes), rows(rows), columns(columns),
        elementBytes(elementBytes), chunkElements(kChunkBytes / elementBytes) {}

  static int64_t getBytes(int64_t rows, int64_t columns,
                          int64_t elementBytes = 2) {
    return rows * columns * elementBytes;
  }

  /// Has the block copy the part of `source` that starts at the given multiples
  /// of the tile's sizes, with zeros beyond its edges. The copy may be
  /// asynchronous, and is part of the open group.
  void fill(const GlobalMatrix &source, Int firstRow, Int firstColumn) const;

  /// Has the warp load some matrices, from a row that is a multiple of eight
  /// and a column that starts a chunk. Only 16-bit elements can be transposed.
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
  int64_t rows, columns, elementBytes, chunkElements;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_SHAREDTILE_H
