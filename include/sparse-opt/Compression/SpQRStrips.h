//===- SpQRStrips.h - SpQR weights packed for the CPU -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The weight is cut into slices of columns, and each slice into blocks of 16
// rows. All blocks come first, slice after slice. Then comes an `i32` for each
// block and one more, which index the outliers that follow.
//
// A block has a record for each pair of tiles. It starts with the `Statistics`
// of all of them, so that a kernel can convert those in bulk.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_SPQRSTRIPS_H
#define SPARSE_OPT_COMPRESSION_SPQRSTRIPS_H

#include "sparse-opt/Compression/SpQR.h"

namespace sparse_opt::spqr {

/// The layout of a packed weight, shared by the packer and the generator.
struct StripLayout {
  static constexpr int64_t kRecordDepth = 2 * kTileSize;

  struct Record {
    /// The words of each row's `CodePairs`. A pair is two neighbouring columns.
    uint32_t codes[kBits][kTileSize];
    /// For each row, the codes for the four grids of `Statistics`.
    uint16_t groupCodes[kTileSize];
  };

  /// The grids of the first tile's scales and zero points, then the second's.
  struct Statistics {
    _Float16 scales[4], zeros[4];
  };

  /// An outlier is an `f32`. The bits that an `f16` lacks hold its column in
  /// the block, and above that its row.
  static constexpr int kColumnBits = 9, kPlaceBits = 13;
  static constexpr int64_t kSliceDepth = 1 << kColumnBits;

  static constexpr int64_t kBytesPerRecord =
      sizeof(Record) + sizeof(Statistics);

  int64_t rows, columns;

  int64_t getNumBands() const { return countTiles(rows); }
  int64_t getNumSlices() const { return (columns - 1) / kSliceDepth + 1; }
  int64_t getIndexOffset() const {
    return getNumBands() * ((columns - 1) / kRecordDepth + 1) * kBytesPerRecord;
  }
  int64_t getOutliersOffset() const {
    return getIndexOffset() +
           (getNumSlices() * getNumBands() + 1) * int64_t{sizeof(int32_t)};
  }
};

/// Packs the columns as `matrix` stores them, whatever its `order`.
std::vector<char> packStrips(const EncodedMatrix &matrix);

} // namespace sparse_opt::spqr

#endif // SPARSE_OPT_COMPRESSION_SPQRSTRIPS_H
