//===- SpQRFragments.h - SpQR weights for tensor cores ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile is exactly one operand A of `mma`. Panels of eight tiles take the
// place of those in Fragments.h, in the same order and all of one size, so the
// same copies move them. Each has room for the outliers that most panels have.
// Any others follow the last panel.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_SPQRFRAGMENTS_H
#define SPARSE_OPT_COMPRESSION_SPQRFRAGMENTS_H

#include "sparse-opt/Compression/SpQR.h"

namespace sparse_opt::spqr {

struct Panel {
  static constexpr int64_t kTiles = 8, kDepth = kTiles * kTileSize;
  static constexpr int64_t kLanes = 32, kRegisters = 4;
  /// The tiles that share a `CodePairs`, and whose outliers a warp spreads out
  /// together.
  static constexpr int64_t kRunTiles = CodePairs::kSize / kRegisters;
  static constexpr int64_t kRuns = kTiles / kRunTiles;
  /// A run as `f16` operands: tile by tile, register by register, lane by lane.
  static constexpr int64_t kRunBytes = kRunTiles * kTileSize * kTileSize * 2;

  struct Patch {
    /// Its byte in the runs of the panel. The default lies in none.
    uint16_t place = UINT16_MAX;
    _Float16 value = 0;
  };

  /// A pair for each register of each tile.
  uint32_t codes[kRuns][kBits][kLanes];
  Patch patches[kLanes];
  /// For each tile, the scale and the zero point of its grid of scales, and
  /// then of its grid of zero points.
  _Float16 statistics[kTiles][4];
  /// For each quad of lanes and tile, a pair for its two rows' scales and one
  /// for their zero points.
  CodePairs groupCodes[kLanes / 4];
  /// Run `r` also has the spare patches `[spare[r], spare[r + 1])`.
  uint32_t spare[4];
};
static_assert(sizeof(Panel) % 16 == 0 && Panel::kRuns < 4);

/// Packs the columns as `matrix` stores them, whatever its `order`. Rows are
/// padded to `rowMultiple`.
std::vector<char> packPanels(const EncodedMatrix &matrix, int64_t rowMultiple);

} // namespace sparse_opt::spqr

#endif // SPARSE_OPT_COMPRESSION_SPQRFRAGMENTS_H
