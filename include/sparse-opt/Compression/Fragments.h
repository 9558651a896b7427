//===- Fragments.h - Weights in tensor-core order ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A weight is operand A of `mma`, which the 32 lanes of a warp hold in four
// registers each. Stored register by register, it reaches shared memory by a
// flat copy and the warp by one `ldmatrix`, and neither meets a bank conflict.
//
// The unit is a panel of 16 rows by 64 columns. A dense panel is four fragments
// for m16n8k16. A 2:4 panel is two fragments for m16n8k32, and then a word of
// metadata for each lane, in which selector 0 finds the first fragment's
// positions and selector 1 the second's. Panels go down the rows first, so the
// part of a slice that a block needs is contiguous whatever its tile.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_FRAGMENTS_H
#define SPARSE_OPT_COMPRESSION_FRAGMENTS_H

#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

enum class HalfFormat { F16, BF16 };

struct FragmentLayout {
  static constexpr int64_t kPanelRows = 16;
  static constexpr int64_t kPanelDepth = 64;
  static constexpr int64_t kLanes = 32;
  static constexpr int64_t kFragmentBytes = kLanes * 16;
  static constexpr int64_t kMetadataBytes = kLanes * 4;

  bool sparse = false;
  /// Rows are padded with zeros to a multiple of this many, itself a multiple
  /// of `kPanelRows`.
  int64_t rowMultiple = kPanelRows;

  int64_t getFragmentDepth() const { return sparse ? 32 : 16; }
  int64_t getFragmentsPerPanel() const {
    return kPanelDepth / getFragmentDepth();
  }
  int64_t getMetadataOffset() const {
    return getFragmentsPerPanel() * kFragmentBytes;
  }
  int64_t getPanelBytes() const {
    return getMetadataOffset() + (sparse ? kMetadataBytes : 0);
  }
  /// The bytes of `kPanelDepth` columns of a matrix.
  int64_t getSliceBytes(int64_t rows) const {
    int64_t padded = (rows + rowMultiple - 1) / rowMultiple * rowMultiple;
    return padded / kPanelRows * getPanelBytes();
  }
  /// Even a matrix without columns has a slice.
  static int64_t getNumSlices(int64_t depth) {
    return depth == 0 ? 1 : (depth + kPanelDepth - 1) / kPanelDepth;
  }
};

/// Lays out a row-major matrix. For a sparse layout, at most two of every four
/// neighbours in a row may be non-zero; -0.0 counts as zero.
std::vector<char> packFragments(std::span<const float> values, int64_t rows,
                                int64_t depth, FragmentLayout layout,
                                HalfFormat format);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_FRAGMENTS_H
