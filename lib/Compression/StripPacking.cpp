//===- StripPacking.cpp - Weights with a feature in each lane -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/StripPacking.h"

#include <algorithm>
#include <array>
#include <cstring>

using namespace sparse_opt;

/// Calls `visit` with each record of each row: its first byte, the row and the
/// first column.
template <typename Visit>
static void forEachRecord(std::vector<char> &bytes, const StripLayout &layout,
                          Visit visit) {
  char *record = bytes.data() + layout.getRecordsOffset();
  for (int64_t slice = 0; slice < layout.columns; slice += layout.sliceDepth) {
    int64_t end = std::min(slice + layout.sliceDepth, layout.columns);
    for (int64_t strip = 0; strip < layout.rows; strip += layout.lanes)
      for (int64_t column = slice; column < end;
           column += layout.getRecordDepth(), record += layout.getRecordBytes())
        for (int64_t row = strip;
             row < std::min(strip + layout.lanes, layout.rows); ++row)
          visit(record, row, column);
  }
}

/// Sets a field of `bits` bits that was zero. `index` counts such fields.
static void setField(char *bytes, int64_t index, int64_t bits, int value) {
  char &byte = bytes[index * bits / 8];
  byte = static_cast<char>(byte | value << (index * bits % 8));
}

/// The positions of the two weights to keep from a group of four, by a bit for
/// each that is not zero.
static constexpr auto kKept = [] {
  std::array<std::array<uint8_t, 2>, 16> table = {};
  for (int nonZero = 0; nonZero < 16; ++nonZero) {
    int count = 0;
    for (int wanted : {1, 0})
      for (uint8_t position = 0; position < 4 && count < 2; ++position)
        if ((nonZero >> position & 1) == wanted)
          table[nonZero][count++] = position;
  }
  return table;
}();

/// Writes a row's lane of the run that starts at `column`. `zero` is the value
/// of a pruned or padded entry.
template <typename T>
static void packRun(char *run, const StripLayout &layout,
                    std::span<const T> matrix, int64_t row, int64_t column,
                    T zero) {
  constexpr int64_t kStepWeights = StripLayout::kLaneBytes / sizeof(T);
  std::array<T, 2 * StripLayout::kRunWeights> source;
  source.fill(zero);
  if (column < layout.columns)
    std::copy_n(&matrix[row * layout.columns + column],
                std::min(layout.getRunDepth(), layout.columns - column),
                source.begin());

  char *lane = run + row % layout.lanes * StripLayout::kLaneBytes;
  std::array<T, StripLayout::kRunWeights> kept;
  std::copy_n(source.begin(), kept.size(), kept.begin());
  if (layout.sparse) {
    uint32_t positions = 0;
    for (size_t first = 0; first < kept.size(); first += 2) {
      const T *group = &source[2 * first];
      int nonZero = (group[0] != zero) | (group[1] != zero) << 1 |
                    (group[2] != zero) << 2 | (group[3] != zero) << 3;
      for (size_t i = first; i < first + 2; ++i) {
        uint32_t position = kKept[nonZero][i - first];
        kept[i] = group[position];
        positions |= position
                     << (i % kStepWeights * 8 +
                         i / kStepWeights * StripLayout::kPositionBits);
      }
    }
    std::memcpy(lane, &positions, sizeof(positions));
  }

  char *values = lane + layout.getValuesOffset();
  int64_t vectorBytes = layout.getVectorBytes();
  bool isNibble = layout.bits == 4;
  for (int64_t i = 0; i < StripLayout::kRunWeights; ++i) {
    int64_t step = i / kStepWeights, slot = i % kStepWeights;
    if (isNibble)
      setField(values + step / 2 * vectorBytes + slot, step % 2, 4,
               static_cast<int>(kept[i]) + StripLayout::kCodeOffset);
    else
      std::memcpy(values + step * vectorBytes + slot, &kept[i], sizeof(T));
  }
}

template <typename T>
static std::vector<char> packPlain(std::span<const T> matrix,
                                   const StripLayout &layout) {
  std::vector<char> bytes(layout.getBytes());
  forEachRecord(bytes, layout, [&](char *record, int64_t row, int64_t column) {
    packRun(record, layout, matrix, row, column, T(0));
  });
  return bytes;
}

std::vector<char> sparse_opt::packStrips(std::span<const float> matrix,
                                         const StripLayout &layout) {
  return packPlain(matrix, layout);
}

/// What a kernel's product with `weight` exceeds the true one by.
static int getExcess(int8_t weight, ByteProduct product) {
  if (product == ByteProduct::OffsetActivations)
    return 128 * weight;
  return product == ByteProduct::Magnitudes && weight < 0 ? weight : 0;
}

std::vector<char> sparse_opt::packStrips(std::span<const int8_t> matrix,
                                         const StripLayout &layout,
                                         ByteProduct product) {
  std::vector<char> bytes = packPlain(matrix, layout);
  for (int64_t row = 0; row < layout.rows; ++row) {
    // It wraps around as the kernel's sum does.
    uint32_t start = 0;
    for (int8_t weight : matrix.subspan(row * layout.columns, layout.columns))
      start -= getExcess(weight, product);
    std::memcpy(&bytes[row * sizeof(start)], &start, sizeof(start));
  }
  return bytes;
}

std::vector<char> sparse_opt::packStrips(const GroupCodes &matrix,
                                         const StripLayout &layout) {
  int64_t numGroups =
      (layout.columns + matrix.groupSize - 1) / matrix.groupSize;
  std::vector<char> bytes(layout.getBytes());
  forEachRecord(bytes, layout, [&](char *record, int64_t row, int64_t column) {
    int64_t lane = row % layout.lanes;
    int64_t group = row * numGroups + column / matrix.groupSize;
    std::memcpy(record + lane * sizeof(float), &matrix.scales[group],
                sizeof(float));
    int8_t zero = 0;
    if (layout.zeroPoints) {
      zero = matrix.zeroPoints[group];
      record[layout.getZeroPointsOffset() + lane] =
          static_cast<char>(zero + StripLayout::kCodeOffset);
    }
    char *run = record + layout.getRunsOffset();
    for (int64_t offset = 0; offset < layout.group;
         offset += layout.getRunDepth(), run += layout.getRunBytes())
      packRun(run, layout, matrix.codes, row, column + offset, zero);
  });
  return bytes;
}
