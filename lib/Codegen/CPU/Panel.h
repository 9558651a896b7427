//===- Panel.h - Matrices whose lanes are tokens ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Products and attention work on panels. A panel has a row for each feature,
// and each row is a few vectors of tokens. A weight is then a scalar that
// scales one row into another: any sparsity pattern is a choice of rows, a
// weight may have any strides, and a softmax needs no sums across lanes.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_PANEL_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_PANEL_H

#include "sparse-opt/Codegen/Common/CodeBuilder.h"
#include "sparse-opt/Compression/PairPacking.h"

namespace mlir::asp::cpu {

inline Int loadIndex(CodeBuilder &b, Pointer address) {
  return b.wrap(address.load()).cast(b.getIndexType());
}

/// The vectors in a panel's row. Two such rows of sums, two weights and one
/// loaded vector fit in 16 registers.
inline constexpr int64_t kPanelVectors = 6;

/// A matrix of weights, addressed in elements.
struct StridedWeights {
  Pointer data;
  /// From one pair of rows to the next, and within a pair.
  Int pairStride, rowStride;
  Int columnStride;
  /// Whether the weights lie in the order of their use.
  bool isStream = false;
};

/// The tokens of one panel.
struct TokenRange {
  Int first, count;
};

/// Emits operations on `f32` panels that hold the same tokens.
class PanelEmitter {
public:
  PanelEmitter(CodeBuilder &builder, int64_t lanes, int64_t vectors,
               Int numTokens, Int panel);

  /// The number of panels that `numTokens` are spread evenly over.
  static Int countPanels(Int numTokens, int64_t lanes, int64_t vectors) {
    return numTokens.ceilDiv(lanes * vectors);
  }

  TokenRange getTokens() const { return tokens; }
  VectorType getVectorType() const;

  /// Reserves a panel with room to round `rows` up to whole vectors.
  Pointer allocate(int64_t rows) const;
  Pointer getRow(Pointer panel, Int row) const { return panel + row * width; }
  Value load(Pointer address) const;
  void store(Pointer address, Value vector) const;
  /// Runs `body` on the offset in a row of each vector that is in use.
  void forEachVector(function_ref<void(Int)> body) const;
  void fill(Pointer panel, Int beginRow, Int endRow, double value) const;

  /// Transposes the first `columns` of each token's row of `source` into
  /// `panel`. Spare lanes repeat the last token.
  void pack(Pointer panel, Pointer source, Int tokenStride, Int columns) const;

  /// Has later multiplications fetch, a little for each pair of rows, what
  /// `pack` will read from `source`. Its rows are too short for the processor
  /// to notice in time.
  void prefetchWhileMultiplying(Pointer source, Int tokenStride, Int columns);

  /// Transposes `rows` rows of `panel` back, and runs `use` on each token and
  /// its features, which are readable up to a whole number of vectors.
  void unpack(Pointer panel, Int rows, int64_t maxRows,
              function_ref<void(Int token, Pointer features)> use) const;

  /// `sums[r] += Σ_c weights[r][c] * panel[c]`, for `r < rows`, `c < columns`.
  /// Where `overwrite` holds, the sums start from zero.
  void multiply(Pointer sums, Value overwrite, const StridedWeights &weights,
                Int rows, Int columns, Pointer panel) const;

  /// The same for the sparse records of `rows` rows, from a window's first.
  /// Whatever the records hold, it stays within whole windows of `sums` and
  /// `PairLayout::kMaxDepth` rows of `panel`.
  void multiplySparse(Pointer sums, Value overwrite, Pointer records,
                      const sparse_opt::PairLayout &layout, Int rows,
                      Pointer panel) const;

private:
  class SumTile;
  struct Upcoming {
    Pointer source;
    Int tokenStride, columns;
  };

  void prefetch(Int pair) const;

  /// Specialises `body` for each number of vectors that may be in use.
  void switchOnVectors(function_ref<void(int64_t)> body) const;

  CodeBuilder &b;
  int64_t lanes, maxVectors, width;
  TokenRange tokens;
  Int vectors;
  std::optional<Upcoming> upcoming;
};

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_PANEL_H
