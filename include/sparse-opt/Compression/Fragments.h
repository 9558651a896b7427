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
// The unit is a panel of 16 rows by 128 bytes of activations, which is four
// dense fragments or two sparse ones whatever the type, or by twice that if one
// scale covers as much. A sparse panel goes on
// with its metadata, and one of 4-bit codes with its scales. Panels go down the
// rows first, so the part of a slice that a block needs is contiguous whatever
// its tile.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_FRAGMENTS_H
#define SPARSE_OPT_COMPRESSION_FRAGMENTS_H

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

/// The types that tensor cores multiply.
enum class OperandFormat { F16, BF16, TF32, I8, F8E4M3 };

struct FragmentLayout {
  static constexpr int64_t kPanelRows = 16;
  /// The fewest bytes that a panel's columns take in a row of activations.
  static constexpr int64_t kSliceRowBytes = 128;
  static constexpr int64_t kLanes = 32;
  /// The bytes of one register of every lane.
  static constexpr int64_t kRegisterBytes = kLanes * 4;
  /// Turns a signed 4-bit code into an unsigned nibble.
  static constexpr int kCodeBias = 8;

  OperandFormat format = OperandFormat::F16;
  /// Whether only half of each row is stored: 1:2 for tf32, and otherwise 2:4.
  bool sparse = false;
  /// If not zero, a 16-bit weight is stored as 4-bit codes, and this many
  /// columns share a scale block. It is a power of two from the depth of a
  /// fragment to 128. The four registers of a fragment shrink to one, in which
  /// register `r` is nibble `r` of each half. A value is
  /// `((getCodeBase() | nibble) - offset) * scale`.
  int64_t scaleDepth = 0;
  /// Whether every offset is `getCodeBase() | kCodeBias`, and none is stored.
  bool symmetric = false;
  /// Rows are padded with zeros to a multiple of this many, itself a multiple
  /// of `kPanelRows`.
  int64_t rowMultiple = kPanelRows;
  /// Whether the panels are instead those of SpQRFragments.h.
  bool spqr = false;
  static constexpr int64_t kSpQRPanelDepth = 128, kSpQRPanelBytes = 1072;

  int64_t getElementBytes() const {
    if (format == OperandFormat::I8 || format == OperandFormat::F8E4M3)
      return 1;
    return format == OperandFormat::TF32 ? 4 : 2;
  }
  /// The neighbours of which a sparse layout keeps half.
  int64_t getGroupSize() const { return format == OperandFormat::TF32 ? 2 : 4; }
  /// The bits of the power of two whose last place is one.
  uint16_t getCodeBase() const {
    return format == OperandFormat::F16 ? 0x6400 : 0x4300;
  }

  int64_t getPanelDepth() const {
    if (spqr)
      return kSpQRPanelDepth;
    return std::max(kSliceRowBytes / getElementBytes(), scaleDepth);
  }
  int64_t getFragmentDepth() const {
    return (sparse ? 64 : 32) / getElementBytes();
  }
  int64_t getFragmentsPerPanel() const {
    return getPanelDepth() / getFragmentDepth();
  }
  int64_t getFragmentBytes() const {
    return (scaleDepth ? 1 : 4) * kRegisterBytes;
  }
  /// The fragments that share a register of metadata, each with its selector.
  int64_t getNumSelectors() const { return getElementBytes() == 1 ? 1 : 2; }

  int64_t getMetadataOffset() const {
    return getFragmentsPerPanel() * getFragmentBytes();
  }
  int64_t getScalesOffset() const {
    int64_t registers = sparse ? getFragmentsPerPanel() / getNumSelectors() : 0;
    return getMetadataOffset() + registers * kRegisterBytes;
  }
  /// A 16-bit scale for each row of a panel, and then any offsets.
  int64_t getScaleBlockBytes() const {
    return kPanelRows * (symmetric ? 2 : 4);
  }
  int64_t getPanelBytes() const {
    if (spqr)
      return kSpQRPanelBytes;
    int64_t blocks = scaleDepth ? getPanelDepth() / scaleDepth : 0;
    return getScalesOffset() + blocks * getScaleBlockBytes();
  }
  /// The bytes of a panel's depth of a matrix.
  int64_t getSliceBytes(int64_t rows) const {
    int64_t padded = (rows + rowMultiple - 1) / rowMultiple * rowMultiple;
    return padded / kPanelRows * getPanelBytes();
  }
  /// Even a matrix without columns has a slice.
  int64_t getNumSlices(int64_t depth) const {
    return depth == 0 ? 1 : (depth + getPanelDepth() - 1) / getPanelDepth();
  }
};

/// A row-major matrix. Its values say which entries are zero; -0.0 is.
struct FragmentSource {
  int64_t rows, depth;
  std::span<const float> values;
  /// The bytes of an 8-bit format, or the signed codes of a 4-bit weight.
  std::span<const int8_t> codes;
  /// For a 4-bit weight: a scale, and maybe a zero point, for each `groupSize`
  /// columns of each row.
  int64_t groupSize = 0;
  std::span<const float> scales;
  std::span<const int8_t> zeroPoints;
};

/// Lays out a matrix, which must have the pattern of a sparse layout. Scales
/// and tf32 values are rounded to nearest.
std::vector<char> packFragments(const FragmentSource &source,
                                FragmentLayout layout);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_FRAGMENTS_H
