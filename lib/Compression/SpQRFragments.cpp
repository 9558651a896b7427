//===- SpQRFragments.cpp - SpQR weights for tensor cores ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/SpQRFragments.h"

#include "Bytes.h"

using namespace sparse_opt::spqr;

namespace {
/// Where `mma` wants an element of a tile.
struct Place {
  Place(int64_t row, int64_t column)
      : reg(row / 8 + column / 8 * 2), lane(row % 8 * 4 + column % 8 / 2),
        half(column % 2) {}

  int64_t reg, lane, half;
};
} // namespace

static void putRun(Panel &panel, int64_t run, const EncodedMatrix &matrix,
                   int64_t band, int64_t firstTile) {
  std::array<CodePairs, Panel::kLanes> lanes = {};
  for (int64_t step = 0; step < Panel::kRunTiles; ++step) {
    int64_t index = run * Panel::kRunTiles + step;
    if (firstTile + index >= countTiles(matrix.columns))
      break;
    Tile tile = matrix.getTile(band, firstTile + index);
    std::ranges::copy(std::array{tile.scales.scale, tile.scales.zero,
                                 tile.zeros.scale, tile.zeros.zero},
                      panel.statistics[index]);
    for (int64_t row = 0; row < kTileSize; ++row) {
      const Group &group = tile.groups[row];
      panel.groupCodes[row % 8].put(2 * index, row / 8, group.scaleCode);
      panel.groupCodes[row % 8].put(2 * index + 1, row / 8, group.zeroCode);
      for (int64_t column = 0; column < kTileSize; ++column) {
        Place place(row, column);
        lanes[place.lane].put(step * Panel::kRegisters + place.reg, place.half,
                              group.codes[column]);
      }
    }
  }
  for (int word = 0; word < kBits; ++word)
    for (int64_t lane = 0; lane < Panel::kLanes; ++lane)
      panel.codes[run][word][lane] = lanes[lane].words[word];
}

static Panel getPanel(const EncodedMatrix &matrix, int64_t band,
                      int64_t firstColumn, std::vector<Panel::Patch> &spare) {
  constexpr int64_t kRunDepth = Panel::kRunTiles * kTileSize;
  Panel panel = {};
  if (band >= countTiles(matrix.rows))
    return panel;
  int64_t used = 0;
  panel.spare[0] = spare.size();
  for (int64_t run = 0; run < Panel::kRuns; ++run) {
    putRun(panel, run, matrix, band, firstColumn / kTileSize);
    for (int64_t row = band * kTileSize;
         row < std::min((band + 1) * kTileSize, matrix.rows); ++row)
      for (Outlier outlier :
           matrix.getOutliers(row, firstColumn + run * kRunDepth, kRunDepth)) {
        int64_t column = outlier.column - firstColumn;
        Place place(row % kTileSize, column % kTileSize);
        int64_t reg = column / kTileSize * Panel::kRegisters + place.reg;
        (used < Panel::kLanes ? panel.patches[used++]
                              : spare.emplace_back()) = {
            static_cast<uint16_t>((reg * Panel::kLanes + place.lane) * 4 +
                                  place.half * 2),
            outlier.value};
      }
    panel.spare[run + 1] = spare.size();
  }
  return panel;
}

std::vector<char> sparse_opt::spqr::packPanels(const EncodedMatrix &matrix,
                                               int64_t rowMultiple) {
  int64_t bands =
      (matrix.rows + rowMultiple - 1) / rowMultiple * rowMultiple / kTileSize;
  std::vector<Panel> panels;
  std::vector<Panel::Patch> spare;
  for (int64_t column = 0; column < matrix.columns; column += Panel::kDepth)
    for (int64_t band = 0; band < bands; ++band)
      panels.push_back(getPanel(matrix, band, column, spare));
  std::vector<char> bytes;
  appendBytes(bytes, panels);
  appendBytes(bytes, spare);
  return bytes;
}
