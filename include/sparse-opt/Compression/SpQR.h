//===- SpQR.h - Three-bit weights with sparse outliers ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// SpQR (Dettmers et al., 2023) cuts a matrix into tiles of 16 by 16 codes. Each
// row of a tile is a group, with a scale and a zero point that are codes too.
// The few weights that round worst are corrected by a sparse matrix.
//
// The arrays here are those of a Hugging Face checkpoint, bit for bit.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_SPQR_H
#define SPARSE_OPT_COMPRESSION_SPQR_H

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sparse_opt::spqr {

inline constexpr int kBits = 3;
inline constexpr uint8_t kMaxCode = (1 << kBits) - 1;
/// The rows, and the columns, of a tile.
inline constexpr int64_t kTileSize = 16;
/// Columns are numbered in 16 bits.
inline constexpr int64_t kMaxColumns = 1 << 16;

inline int64_t countTiles(int64_t size) {
  return (size + kTileSize - 1) / kTileSize;
}

/// The nearest `f16` value, with ties to even. Unlike a cast, this needs no
/// library call on processors without such an instruction.
inline float roundToHalf(float value) {
  if (std::abs(value) >= 65520.0f)
    return value * INFINITY;
  // The last place of the sum is that of the `f16`.
  auto power =
      std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  float bias = std::max(power, 0x1p-14f) * 0x1.8p13f;
  return std::copysign(value + bias - bias, value);
}

/// Eight evenly spaced values. Both members are `f16` values.
struct Grid {
  float scale, zero;

  float decode(uint8_t code) const {
    return roundToHalf(scale * roundToHalf(static_cast<float>(code) - zero));
  }
};

struct Group {
  uint8_t scaleCode, zeroCode;
  std::array<uint8_t, kTileSize> codes;
};

struct Tile {
  /// The grids of the groups' scales, and of their zero points.
  Grid scales, zeros;
  std::array<Group, kTileSize> groups;

  Grid getGrid(int64_t row) const {
    return {scales.decode(groups[row].scaleCode),
            zeros.decode(groups[row].zeroCode)};
  }
};

/// A term that is added to one decoded weight.
struct Outlier {
  uint16_t column;
  _Float16 value;
};

/// A matrix with a row for each output feature. Tiles and outliers see column
/// `order[j]` as their column `j`. Partial tiles are padded.
struct EncodedMatrix {
  int64_t rows = 0, columns = 0;
  /// One for each group, tile after tile in row-major order.
  std::vector<uint64_t> words;
  /// Row `r` has the outliers in `[rowOffsets[r], rowOffsets[r + 1])`.
  std::vector<int32_t> rowOffsets;
  std::vector<Outlier> outliers;
  /// Empty for the identity.
  std::vector<uint16_t> order;

  static int64_t countWords(int64_t rows, int64_t columns) {
    return countTiles(rows) * countTiles(columns) * kTileSize;
  }

  /// The `index`th tile of the `band`th 16 rows.
  Tile getTile(int64_t band, int64_t index) const;
  void setTile(int64_t band, int64_t index, const Tile &tile);

  std::span<const Outlier> getOutliers(int64_t row) const {
    return std::span(outliers).subspan(rowOffsets[row],
                                       rowOffsets[row + 1] - rowOffsets[row]);
  }

  /// Those of a row's outliers that lie in `count` columns from `first`.
  std::span<const Outlier> getOutliers(int64_t row, int64_t first,
                                       int64_t count) const;

  /// All values in row-major order, with the columns back in their places.
  std::vector<float> decode() const;

  /// Whether no value decodes to an infinity or a NaN.
  bool isFinite() const;
};

/// How kernels hold 16 pairs of codes, with the first of each in the low half
/// of a word and the second in the high half. A half has five codes and a spare
/// bit. The spare bits of the three words make up the last pair.
struct CodePairs {
  static constexpr int64_t kSize = 16, kPerWord = 5;
  static constexpr std::array<int, kPerWord> kShifts = {0, 3, 6, 9, 13};
  static constexpr int kSpareBit = 12;

  void put(int64_t pair, int64_t half, uint32_t code) {
    if (pair + 1 < kSize)
      words[pair / kPerWord] |= code << (16 * half + kShifts[pair % kPerWord]);
    else
      for (int bit = 0; bit < kBits; ++bit)
        words[bit] |= (code >> bit & 1) << (16 * half + kSpareBit);
  }

  uint32_t words[kBits];
};

/// Why some arrays cannot be part of a `EncodedMatrix`, if they cannot.
using Fault = std::optional<std::string>;

Fault checkOutliers(std::span<const int32_t> rowOffsets,
                    std::span<const Outlier> outliers, int64_t columns);
Fault checkOrder(std::span<const uint16_t> order);

/// Sets the outliers of `matrix` from either form that checkpoints have: CSR,
/// or PTCSR, which interleaves the rows of each band. The number of `offsets`
/// tells which.
Fault readOutliers(std::span<const int32_t> offsets,
                   std::span<const Outlier> entries, EncodedMatrix &matrix);

} // namespace sparse_opt::spqr

#endif // SPARSE_OPT_COMPRESSION_SPQR_H
