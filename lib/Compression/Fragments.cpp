//===- Fragments.cpp - Weights in tensor-core order -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The layouts are those of the PTX ISA's sections on matrix fragments for `mma`
// and for sparse `mma`. Lanes come in eight quads; quad `g` holds rows `g` and
// `g + 8`.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Fragments.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace sparse_opt;

/// Rounds to a 16-bit format, with ties to even.
static uint16_t encodeHalf(float value, OperandFormat format) {
  if (format == OperandFormat::F16)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Rounds with ties away from zero, as kernels round activations.
static uint32_t encodeTF32(float value) {
  uint32_t bits =
      std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value) + 0x1000;
  return bits & ~0x1fffu;
}

namespace {
/// Appends one panel. Rows and columns count from its corner, and may lie
/// beyond the matrix.
struct PanelWriter {
  void write();

  const FragmentSource &source;
  const FragmentLayout &layout;
  int64_t firstRow, firstColumn;
  char *out;

private:
  bool contains(int64_t row, int64_t column) const {
    return firstRow + row < source.rows && firstColumn + column < source.depth;
  }
  int64_t getIndex(int64_t row, int64_t column) const {
    return (firstRow + row) * source.depth + firstColumn + column;
  }
  bool isZero(int64_t row, int64_t column) const {
    return !contains(row, column) || source.values[getIndex(row, column)] == 0;
  }
  int64_t getScaleIndex(int64_t row, int64_t column) const {
    return (firstRow + row) * ((source.depth - 1) / source.groupSize + 1) +
           (firstColumn + column) / source.groupSize;
  }

  uint32_t getZeroNibble(int64_t row, int64_t column) const;
  uint32_t encode(int64_t row, int64_t column) const;
  unsigned findKept(int64_t row, int64_t column) const;
  uint32_t getRegister(int64_t fragment, int64_t reg, int64_t lane) const;
  uint32_t getMetadata(int64_t reg, int64_t lane) const;
  void writeFragment(int64_t fragment);
  void writeScales(int64_t column);

  template <typename T>
  void append(T value) {
    std::memcpy(out, &value, sizeof(value));
    out += sizeof(value);
  }
};
} // namespace

/// The nibble that decodes to zero. Padding follows its scale block.
uint32_t PanelWriter::getZeroNibble(int64_t row, int64_t column) const {
  column -= column % layout.scaleDepth;
  if (source.zeroPoints.empty() || !contains(row, column))
    return FragmentLayout::kCodeBias;
  return source.zeroPoints[getScaleIndex(row, column)] +
         FragmentLayout::kCodeBias;
}

uint32_t PanelWriter::encode(int64_t row, int64_t column) const {
  if (isZero(row, column))
    return layout.scaleDepth ? getZeroNibble(row, column) : 0;
  int64_t index = getIndex(row, column);
  if (layout.scaleDepth)
    return source.codes[index] + FragmentLayout::kCodeBias;
  if (layout.getElementBytes() == 1)
    return uint8_t(source.codes[index]);
  if (layout.format == OperandFormat::TF32)
    return encodeTF32(source.values[index]);
  return encodeHalf(source.values[index], layout.format);
}

/// A bit for each stored position of the group from `column`. The hardware
/// needs exactly half, so the first zeros make up for missing values.
unsigned PanelWriter::findKept(int64_t row, int64_t column) const {
  unsigned kept = 0;
  for (int64_t position = 0; position < layout.getGroupSize(); ++position)
    kept |= unsigned(!isZero(row, column + position)) << position;
  while (std::popcount(kept) < layout.getGroupSize() / 2)
    kept |= kept + 1;
  return kept;
}

/// A register holds what is stored of an eighth of a fragment's row.
uint32_t PanelWriter::getRegister(int64_t fragment, int64_t reg,
                                  int64_t lane) const {
  int64_t depth = layout.getFragmentDepth() / 8;
  int64_t row = lane / 4 + 8 * (reg % 2);
  int64_t first = (8 * fragment + 4 * (reg / 2) + lane % 4) * depth;
  int64_t step = layout.sparse ? layout.getGroupSize() : 1;
  uint32_t word = 0, shift = 0;
  for (int64_t column = first; column < first + depth; column += step) {
    for (unsigned kept = layout.sparse ? findKept(row, column) : 1; kept;
         kept &= kept - 1) {
      word |= encode(row, column + std::countr_zero(kept)) << shift;
      shift += 8 * layout.getElementBytes();
    }
  }
  return word;
}

/// A nibble describes a group. For 8-bit formats a lane describes eight groups
/// of one row, and otherwise four groups of both its rows.
uint32_t PanelWriter::getMetadata(int64_t reg, int64_t lane) const {
  uint32_t word = 0;
  for (int64_t nibble = 0; nibble < 8; ++nibble) {
    auto [half, group] =
        layout.getElementBytes() == 1
            ? std::pair(lane % 2, 16 * reg + 8 * (lane % 4 / 2) + nibble)
            : std::pair(nibble / 4, 16 * reg + 4 * (lane % 4) + nibble % 4);
    unsigned kept =
        findKept(lane / 4 + 8 * half, group * layout.getGroupSize());
    // The positions of a tf32 value are those of its two halves.
    if (layout.format == OperandFormat::TF32)
      kept = kept == 1 ? 0b0011 : 0b1100;
    unsigned first = std::countr_zero(kept), second = std::bit_width(kept) - 1;
    word |= (first | second << 2) << (4 * nibble);
  }
  return word;
}

void PanelWriter::writeFragment(int64_t fragment) {
  if (!layout.scaleDepth) {
    for (int64_t reg = 0; reg < 4; ++reg)
      for (int64_t lane = 0; lane < FragmentLayout::kLanes; ++lane)
        append(getRegister(fragment, reg, lane));
    return;
  }
  for (int64_t lane = 0; lane < FragmentLayout::kLanes; ++lane) {
    uint32_t nibbles = 0;
    for (int64_t reg = 0; reg < 4; ++reg)
      nibbles |= getRegister(fragment, reg, lane) << (4 * reg);
    append(nibbles);
  }
}

void PanelWriter::writeScales(int64_t column) {
  for (int64_t row = 0; row < FragmentLayout::kPanelRows; ++row)
    append(encodeHalf(
        contains(row, column) ? source.scales[getScaleIndex(row, column)] : 0,
        layout.format));
  if (layout.symmetric)
    return;
  for (int64_t row = 0; row < FragmentLayout::kPanelRows; ++row)
    append<uint16_t>(layout.getCodeBase() | getZeroNibble(row, column));
}

void PanelWriter::write() {
  int64_t numFragments = layout.getFragmentsPerPanel();
  for (int64_t fragment = 0; fragment < numFragments; ++fragment)
    writeFragment(fragment);
  if (layout.sparse)
    for (int64_t reg = 0; reg < numFragments / layout.getNumSelectors(); ++reg)
      for (int64_t lane = 0; lane < FragmentLayout::kLanes; ++lane)
        append(getMetadata(reg, lane));
  if (layout.scaleDepth)
    for (int64_t column = 0; column < layout.getPanelDepth();
         column += layout.scaleDepth)
      writeScales(column);
}

std::vector<char> sparse_opt::packFragments(const FragmentSource &source,
                                            FragmentLayout layout) {
  int64_t sliceBytes = layout.getSliceBytes(source.rows);
  int64_t panelsPerSlice = sliceBytes / layout.getPanelBytes();
  std::vector<char> packed(layout.getNumSlices(source.depth) * sliceBytes);
  for (int64_t panel = 0; panel < std::ssize(packed) / layout.getPanelBytes();
       ++panel)
    PanelWriter{source, layout,
                panel % panelsPerSlice * FragmentLayout::kPanelRows,
                panel / panelsPerSlice * layout.getPanelDepth(),
                &packed[panel * layout.getPanelBytes()]}
        .write();
  return packed;
}
