//===- Fragments.cpp - Weights in tensor-core order -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The layouts are those of the PTX ISA's sections "Matrix Fragments for
// mma.m16n8k16" and "Matrix fragments for sparse mma.m16n8k32". Lanes come in
// eight quads; quad `g` holds rows `g` and `g + 8`.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Fragments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

using namespace sparse_opt;

namespace {
/// The bits of a panel's values.
using Panel = std::array<std::array<uint16_t, FragmentLayout::kPanelDepth>,
                         FragmentLayout::kPanelRows>;

/// The two positions that are stored of a group of four, in ascending order.
struct KeptPair {
  unsigned first, second;
};
} // namespace

/// Encodes a value that is exact in `format`, and both zeros as +0.0.
static uint16_t encode(float value, HalfFormat format) {
  if (value == 0)
    return 0;
  if (format == HalfFormat::BF16)
    return std::bit_cast<uint32_t>(value) >> 16;
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

/// The hardware needs two distinct positions, so zeros make up for missing
/// values: an empty group keeps its first two.
static KeptPair findKept(const uint16_t *group) {
  unsigned kept = 0;
  for (unsigned position = 0; position < 4; ++position)
    kept |= unsigned(group[position] != 0) << position;
  while (std::popcount(kept) < 2)
    kept |= kept + 1;
  return {unsigned(std::countr_zero(kept)), unsigned(std::bit_width(kept)) - 1};
}

static char *writeWord(char *out, uint32_t word) {
  std::memcpy(out, &word, sizeof(word));
  return out + sizeof(word);
}

static char *writeFragments(char *out, const Panel &panel,
                            FragmentLayout layout) {
  // A register holds two values: a pair of columns, or what a group keeps.
  int64_t depth = layout.getFragmentDepth(), registerDepth = depth / 8;
  for (int64_t first = 0; first < FragmentLayout::kPanelDepth; first += depth) {
    for (int64_t reg = 0; reg < 4; ++reg) {
      for (int64_t lane = 0; lane < FragmentLayout::kLanes; ++lane) {
        int64_t row = lane / 4 + 8 * (reg % 2);
        int64_t column = first + (4 * (reg / 2) + lane % 4) * registerDepth;
        const uint16_t *values = &panel[row][column];
        KeptPair kept = layout.sparse ? findKept(values) : KeptPair{0, 1};
        out = writeWord(out, values[kept.first] | uint32_t(values[kept.second])
                                                      << 16);
      }
    }
  }
  return out;
}

/// Each lane of a quad describes 16 columns of both its rows.
static char *writeMetadata(char *out, const Panel &panel) {
  for (int64_t lane = 0; lane < FragmentLayout::kLanes; ++lane) {
    uint32_t word = 0;
    for (int64_t nibble = 0; nibble < 8; ++nibble) {
      int64_t row = lane / 4 + 8 * (nibble / 4);
      KeptPair kept = findKept(&panel[row][16 * (lane % 4) + 4 * (nibble % 4)]);
      word |= (kept.first | kept.second << 2) << (4 * nibble);
    }
    out = writeWord(out, word);
  }
  return out;
}

std::vector<char> sparse_opt::packFragments(std::span<const float> values,
                                            int64_t rows, int64_t depth,
                                            FragmentLayout layout,
                                            HalfFormat format) {
  auto readPanel = [&](int64_t firstRow, int64_t firstColumn) {
    Panel panel = {};
    int64_t numRows = std::min(rows - firstRow, FragmentLayout::kPanelRows);
    int64_t numColumns =
        std::min(depth - firstColumn, FragmentLayout::kPanelDepth);
    for (int64_t row = 0; row < numRows; ++row)
      for (int64_t column = 0; column < numColumns; ++column)
        panel[row][column] = encode(
            values[(firstRow + row) * depth + firstColumn + column], format);
    return panel;
  };

  int64_t numSlices = FragmentLayout::getNumSlices(depth);
  int64_t panelsPerSlice = layout.getSliceBytes(rows) / layout.getPanelBytes();
  std::vector<char> packed(numSlices * layout.getSliceBytes(rows));
  char *out = packed.data();
  for (int64_t slice = 0; slice < numSlices; ++slice) {
    for (int64_t index = 0; index < panelsPerSlice; ++index) {
      Panel panel = readPanel(index * FragmentLayout::kPanelRows,
                              slice * FragmentLayout::kPanelDepth);
      out = writeFragments(out, panel, layout);
      if (layout.sparse)
        out = writeMetadata(out, panel);
    }
  }
  return packed;
}
