//===- SpQRStrips.cpp - SpQR weights packed for the CPU -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/SpQRStrips.h"

#include "Bytes.h"

using namespace sparse_opt;
using namespace sparse_opt::spqr;

/// Appends the block with the tiles `[first, end)` of a band.
static void appendBlock(std::vector<char> &bytes, const EncodedMatrix &matrix,
                        int64_t band, int64_t first, int64_t end) {
  std::vector<StripLayout::Statistics> statistics((end - first + 1) / 2);
  std::vector<StripLayout::Record> records(statistics.size());
  for (int64_t index = 0; index < end - first; ++index) {
    Tile tile = matrix.getTile(band, first + index);
    int64_t side = index % 2, slot = 2 * side;
    for (Grid grid : {tile.scales, tile.zeros}) {
      statistics[index / 2].scales[slot] = static_cast<_Float16>(grid.scale);
      statistics[index / 2].zeros[slot++] = static_cast<_Float16>(grid.zero);
    }
    StripLayout::Record &record = records[index / 2];
    for (int64_t row = 0; row < kTileSize; ++row) {
      const Group &group = tile.groups[row];
      record.groupCodes[row] |= (group.scaleCode | group.zeroCode << kBits)
                                << (2 * kBits * side);
      CodePairs pairs = {};
      for (int64_t column = 0; column < kTileSize; ++column)
        pairs.put((side * kTileSize + column) / 2, column % 2,
                  group.codes[column]);
      for (int word = 0; word < kBits; ++word)
        record.codes[word][row] |= pairs.words[word];
    }
  }
  appendBytes(bytes, statistics);
  appendBytes(bytes, records);
}

/// Rows take turns, so that an update of a sum seldom waits for the last one.
static void appendOutliers(std::vector<uint32_t> &words,
                           const EncodedMatrix &matrix, int64_t band,
                           int64_t firstColumn) {
  std::array<std::span<const Outlier>, kTileSize> rows;
  size_t longest = 0;
  for (int64_t row = 0;
       row < std::min(kTileSize, matrix.rows - band * kTileSize); ++row) {
    rows[row] = matrix.getOutliers(band * kTileSize + row, firstColumn,
                                   StripLayout::kSliceDepth);
    longest = std::max(longest, rows[row].size());
  }
  for (size_t turn = 0; turn < longest; ++turn)
    for (uint32_t row = 0; row < kTileSize; ++row)
      if (turn < rows[row].size())
        words.push_back(
            std::bit_cast<uint32_t>(static_cast<float>(rows[row][turn].value)) |
            row << StripLayout::kColumnBits |
            (rows[row][turn].column - firstColumn));
}

std::vector<char> spqr::packStrips(const EncodedMatrix &matrix) {
  std::vector<char> bytes;
  std::vector<int32_t> index = {0};
  std::vector<uint32_t> outliers;
  for (int64_t column = 0; column < matrix.columns;
       column += StripLayout::kSliceDepth)
    for (int64_t band = 0; band < countTiles(matrix.rows); ++band) {
      appendBlock(bytes, matrix, band, column / kTileSize,
                  countTiles(std::min(matrix.columns,
                                      column + StripLayout::kSliceDepth)));
      appendOutliers(outliers, matrix, band, column);
      index.push_back(static_cast<int32_t>(outliers.size()));
    }
  appendBytes(bytes, index);
  appendBytes(bytes, outliers);
  return bytes;
}
