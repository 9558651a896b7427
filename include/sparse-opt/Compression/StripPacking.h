//===- StripPacking.h - Weights with a feature in each lane -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In these CPU kernels, each 32-bit lane of a vector belongs to one row of the
// weight, and a strip is as many rows as there are lanes.
//
// A run holds 16 weights for each lane: 16 columns, or the kept half of 32. It
// starts, if sparse, with a vector that has each weight's position in its group
// of four, in two bits. Vectors of values follow. A step uses one `f32` or four
// integers from each lane, and later steps have the higher bits of a lane's
// positions, or of each of its bytes.
//
// A record is one run or, for 4-bit codes, the runs that share a scale, after
// their `f32` scales and their zero points. A packed weight is cut into slices
// of columns, and each slice holds the records of one strip after another. An
// `i8` weight starts with the `i32` at which each row's sum starts.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_STRIPPACKING_H
#define SPARSE_OPT_COMPRESSION_STRIPPACKING_H

#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

/// How a kernel gets exact products of signed bytes from its instructions.
enum class ByteProduct {
  /// They multiply signed bytes.
  Signed,
  /// They want one operand unsigned, so activations have 128 added. That adds
  /// `128 w` to a product.
  OffsetActivations,
  /// They also saturate the sum of two products to 16 bits. So the unsigned
  /// operand is `|w|`, which is at most 128, and a negative weight takes the
  /// activation's complement, `-a - 1`. That adds `w` to such a product.
  Magnitudes,
};

/// The layout of a packed weight, shared by the packer and the generator.
struct StripLayout {
  static constexpr int64_t kLaneBytes = 4;
  static constexpr int64_t kRunWeights = 16;
  static constexpr int64_t kPositionBits = 2;
  /// Added to 4-bit codes and their zero points, to store them unsigned.
  static constexpr int8_t kCodeOffset = 8;

  int64_t rows, columns;
  int64_t lanes;
  /// The bits of a value: 32, 8 or 4.
  int64_t bits;
  bool sparse;
  /// The columns in each slice but the last: a number of whole records.
  int64_t sliceDepth = 0;
  /// For 4-bit codes: the columns in a record, a number of whole runs.
  int64_t group = 0;
  bool zeroPoints = false;

  int64_t getVectorBytes() const { return lanes * kLaneBytes; }
  int64_t getNumStrips() const { return (rows + lanes - 1) / lanes; }

  /// The weights that a step takes from each lane.
  int64_t getStepWeights() const { return bits == 32 ? 1 : kLaneBytes; }
  int64_t getRunSteps() const { return kRunWeights / getStepWeights(); }
  int64_t getRunDepth() const { return sparse ? 2 * kRunWeights : kRunWeights; }
  int64_t getValuesOffset() const { return sparse ? getVectorBytes() : 0; }
  int64_t getRunBytes() const {
    return getValuesOffset() + lanes * kRunWeights * bits / 8;
  }

  int64_t getRecordDepth() const { return group ? group : getRunDepth(); }
  int64_t getZeroPointsOffset() const { return group ? getVectorBytes() : 0; }
  int64_t getRunsOffset() const {
    return getZeroPointsOffset() + (zeroPoints ? lanes : 0);
  }
  int64_t getRecordBytes() const {
    return getRunsOffset() + getRecordDepth() / getRunDepth() * getRunBytes();
  }
  /// The records of one strip, in all slices.
  int64_t getNumRecords() const {
    return (columns + getRecordDepth() - 1) / getRecordDepth();
  }

  int64_t getRecordsOffset() const {
    return bits == 8 ? getNumStrips() * getVectorBytes() : 0;
  }
  int64_t getBytes() const {
    return getRecordsOffset() +
           getNumStrips() * getNumRecords() * getRecordBytes();
  }
};

// Each of these packs a row-major matrix, padded with zeros to whole strips and
// records. A sparse layout needs a matrix with the 2:4 pattern.

std::vector<char> packStrips(std::span<const float> matrix,
                             const StripLayout &layout);

std::vector<char> packStrips(std::span<const int8_t> matrix,
                             const StripLayout &layout, ByteProduct product);

/// A matrix of `(code - zeroPoint) * scale`, with signed 4-bit codes.
struct GroupCodes {
  std::span<const int8_t> codes;
  /// No record may straddle two groups.
  int64_t groupSize;
  /// A row for each of the matrix, and a column for each group.
  std::span<const float> scales;
  std::span<const int8_t> zeroPoints;
};

std::vector<char> packStrips(const GroupCodes &matrix,
                             const StripLayout &layout);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_STRIPPACKING_H
