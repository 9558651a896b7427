//===- PairPacking.h - Weights for CPU kernels ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The CPU kernels multiply two rows of a weight at a time by a block of
// columns. A packed weight has a record for each block and pair of rows, block
// by block.
//
// A dense record holds two values for each column. A sparse record holds two
// values for each step, then the two columns of each step as bytes, then a
// trailer. Loads bound the sparse kernel, and a column that both rows keep is
// loaded once. So rows are paired anew in each block by how much their masks
// overlap, and the steps at which both rows use one column come first.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_PAIRPACKING_H
#define SPARSE_OPT_COMPRESSION_PAIRPACKING_H

#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

/// The layout of a packed weight, shared by the packer and the generator.
struct PairLayout {
  /// Step counts are multiples of this, which is how far kernels unroll.
  static constexpr int64_t kStepMultiple = 4;
  /// Both rows of a pair, and its record, are in one window of this many rows.
  static constexpr int64_t kWindow = 32;
  /// Columns are stored as bytes.
  static constexpr int64_t kMaxDepth = 256;

  struct Trailer {
    /// The number of leading steps whose two columns are equal.
    uint16_t sharedSteps;
    /// The positions of the two rows in their window.
    uint8_t rows[2];
  };

  /// The number of columns in a block.
  int64_t depth;
  /// The most non-zeros that a row has in a block, or zero for dense records.
  int64_t kept = 0;

  bool isSparse() const { return kept != 0; }
  int64_t getSteps() const {
    if (!isSparse())
      return depth;
    return (kept + kStepMultiple - 1) / kStepMultiple * kStepMultiple;
  }
  int64_t getColumnsOffset() const { return getSteps() * 2 * sizeof(float); }
  int64_t getTrailerOffset() const {
    return getColumnsOffset() + getSteps() * 2;
  }
  int64_t getRecordBytes() const {
    return isSparse() ? getTrailerOffset() + sizeof(Trailer)
                      : getColumnsOffset();
  }
};

/// Packs a row-major matrix, padded with zeros to whole pairs and blocks. No
/// row may have more non-zeros in a block than a sparse `layout` keeps.
std::vector<char> packPairs(std::span<const float> matrix, int64_t rows,
                            int64_t columns, const PairLayout &layout);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_PAIRPACKING_H
