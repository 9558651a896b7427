//===- SpQR.cpp - Three-bit weights with sparse outliers ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// From its lowest bits up, a group's word has the scale's code, the zero
// point's, the 16 weights', and one byte of the tile's `Statistics`. Rows `2t`
// and `2t + 1` both carry byte `t`.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/SpQR.h"

using namespace sparse_opt;
using namespace sparse_opt::spqr;

namespace {
struct Statistics {
  _Float16 scalesScale, zerosScale, scalesZero, zerosZero;
};
} // namespace

using StatisticsBytes = std::array<uint8_t, sizeof(Statistics)>;

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(Outlier) == sizeof(int32_t));

Tile EncodedMatrix::getTile(int64_t band, int64_t index) const {
  Tile tile;
  StatisticsBytes bytes;
  int64_t first = (band * countTiles(columns) + index) * kTileSize;
  for (int64_t row = 0; row < kTileSize; ++row) {
    uint64_t word = words[first + row];
    auto take = [&](uint8_t &code) {
      code = word & kMaxCode;
      word >>= kBits;
    };
    Group &group = tile.groups[row];
    take(group.scaleCode);
    take(group.zeroCode);
    std::ranges::for_each(group.codes, take);
    bytes[row / 2] = static_cast<uint8_t>(word);
  }
  auto statistics = std::bit_cast<Statistics>(bytes);
  tile.scales = {statistics.scalesScale, statistics.scalesZero};
  tile.zeros = {statistics.zerosScale, statistics.zerosZero};
  return tile;
}

void EncodedMatrix::setTile(int64_t band, int64_t index, const Tile &tile) {
  auto bytes = std::bit_cast<StatisticsBytes>(
      Statistics{static_cast<_Float16>(tile.scales.scale),
                 static_cast<_Float16>(tile.zeros.scale),
                 static_cast<_Float16>(tile.scales.zero),
                 static_cast<_Float16>(tile.zeros.zero)});
  int64_t first = (band * countTiles(columns) + index) * kTileSize;
  for (int64_t row = 0; row < kTileSize; ++row) {
    uint64_t word = 0;
    int shift = 0;
    auto put = [&](uint64_t field) {
      word |= field << shift;
      shift += kBits;
    };
    const Group &group = tile.groups[row];
    put(group.scaleCode);
    put(group.zeroCode);
    std::ranges::for_each(group.codes, put);
    put(bytes[row / 2]);
    words[first + row] = word;
  }
}

std::span<const Outlier> EncodedMatrix::getOutliers(int64_t row, int64_t first,
                                                    int64_t count) const {
  auto find = [all = getOutliers(row)](int64_t column) {
    return std::ranges::lower_bound(all, column, {}, &Outlier::column);
  };
  return {find(first), find(first + count)};
}

/// Decodes the rows of one band, in the tiles' order of columns.
static void decodeBand(const EncodedMatrix &matrix, int64_t band,
                       std::vector<float> &values) {
  int64_t stride = countTiles(matrix.columns) * kTileSize;
  values.resize(kTileSize * stride);
  for (int64_t index = 0; index < countTiles(matrix.columns); ++index) {
    Tile tile = matrix.getTile(band, index);
    for (int64_t row = 0; row < kTileSize; ++row) {
      Grid grid = tile.getGrid(row);
      std::ranges::transform(tile.groups[row].codes,
                             &values[row * stride + index * kTileSize],
                             [&](uint8_t code) { return grid.decode(code); });
    }
  }
  int64_t first = band * kTileSize;
  for (int64_t row = first; row < std::min(first + kTileSize, matrix.rows);
       ++row)
    for (Outlier outlier : matrix.getOutliers(row)) {
      float &value = values[(row - first) * stride + outlier.column];
      value = roundToHalf(value + static_cast<float>(outlier.value));
    }
}

std::vector<float> EncodedMatrix::decode() const {
  std::vector<float> values(rows * columns), band;
  int64_t stride = countTiles(columns) * kTileSize;
  for (int64_t row = 0; row < rows; ++row) {
    if (row % kTileSize == 0)
      decodeBand(*this, row / kTileSize, band);
    for (int64_t j = 0; j < columns; ++j)
      values[row * columns + (order.empty() ? j : order[j])] =
          band[row % kTileSize * stride + j];
  }
  return values;
}

bool EncodedMatrix::isFinite() const {
  std::vector<float> values;
  for (int64_t band = 0; band < countTiles(rows); ++band) {
    decodeBand(*this, band, values);
    if (!std::ranges::all_of(values,
                             [](float value) { return std::isfinite(value); }))
      return false;
  }
  return true;
}

static Fault checkOffsets(std::span<const int32_t> offsets, int64_t count) {
  if (offsets.front() != 0 || offsets.back() != count ||
      !std::ranges::is_sorted(offsets))
    return "has row offsets that do not ascend from 0 to the number of "
           "outliers, " +
           std::to_string(count);
  return std::nullopt;
}

Fault spqr::checkOutliers(std::span<const int32_t> rowOffsets,
                          std::span<const Outlier> outliers, int64_t columns) {
  if (Fault fault = checkOffsets(rowOffsets, std::ssize(outliers)))
    return fault;
  for (size_t row = 0; row + 1 < rowOffsets.size(); ++row)
    for (int32_t i = rowOffsets[row]; i < rowOffsets[row + 1]; ++i) {
      if (outliers[i].column >= columns)
        return "has an outlier in column " +
               std::to_string(outliers[i].column) + ", but only " +
               std::to_string(columns) + " columns";
      if (i > rowOffsets[row] && outliers[i].column <= outliers[i - 1].column)
        return "has outliers whose columns do not ascend, in row " +
               std::to_string(row);
    }
  return std::nullopt;
}

Fault spqr::checkOrder(std::span<const uint16_t> order) {
  std::vector<bool> seen(order.size());
  for (uint16_t column : order) {
    if (column >= order.size() || seen[column])
      return "has an order of columns that is no permutation: " +
             std::to_string(column) +
             (column >= order.size() ? " is out of range" : " comes twice");
    seen[column] = true;
  }
  return std::nullopt;
}

Fault spqr::readOutliers(std::span<const int32_t> offsets,
                         std::span<const Outlier> entries,
                         EncodedMatrix &matrix) {
  int64_t count = std::ssize(offsets) - 1, bands = countTiles(matrix.rows);
  if (count != matrix.rows && count != bands)
    return "has " + std::to_string(count + 1) + " row offsets, but needs " +
           std::to_string(matrix.rows + 1) + " (CSR) or " +
           std::to_string(bands + 1) + " (PTCSR)";
  if (Fault fault = checkOffsets(offsets, std::ssize(entries)))
    return fault;

  // The rows that take turns in one range of entries. Zeros are padding.
  int64_t ways = count == matrix.rows ? 1 : kTileSize;
  matrix.rowOffsets = {0};
  matrix.outliers.clear();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (offsets[row / ways + 1] % ways != 0)
      return "has PTCSR offsets that are no multiples of 16";
    for (int64_t i = offsets[row / ways] + row % ways;
         i < offsets[row / ways + 1]; i += ways)
      if (entries[i].value != 0)
        matrix.outliers.push_back(entries[i]);
    matrix.rowOffsets.push_back(static_cast<int32_t>(matrix.outliers.size()));
  }
  return checkOutliers(matrix.rowOffsets, matrix.outliers, matrix.columns);
}
