//===- Masks.h - N:M masks by magnitude -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Groups run along the rows of a WeightView. A last, shorter group or block is
// padded with zeros at its high end, and the padding competes like data. Of two
// equal magnitudes, the later one in row-major order counts as larger.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_MASKS_H
#define SPARSE_OPT_COMPRESSION_MASKS_H

#include "sparse-opt/Compression/WeightView.h"

namespace sparse_opt {

/// At most `kept` of every `groupSize` entries, with 0 < kept < groupSize.
struct GroupPattern {
  unsigned kept, groupSize;
};

enum class MaskMethod {
  /// Keeps the largest entries of each group.
  Magnitude1D,
  /// Goes through each square block from its largest entry down, and keeps an
  /// entry unless its row or column is full. A block may end up short.
  Greedy2D,
  /// Fills each row and column of a block, with the largest possible total.
  Best2D,
};

/// The largest group that the two-dimensional methods accept.
constexpr unsigned kMaxBlockSize = 64;

/// Sets `mask`, which is laid out like the weight, to 1 where an entry is kept
/// and to 0 elsewhere.
void computeMask(const WeightView &weight, GroupPattern pattern,
                 MaskMethod method, std::span<uint8_t> mask);

/// Whether no group has more entries than `pattern` keeps, besides +0.0 and
/// -0.0.
bool hasPattern(const WeightView &weight, GroupPattern pattern);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_MASKS_H
