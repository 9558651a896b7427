//===- Pruners.h - Pruning and rounding with statistics ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These work on a weight with a row for each output, and on sums over its
// inputs x. Groups run along the rows, and must divide them. A mask is a matrix
// that holds 1 where an entry is kept, and 0 elsewhere.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_PRUNERS_H
#define SPARSE_OPT_COMPRESSION_PRUNERS_H

#include "sparse-opt/Compression/ErrorFeedback.h"
#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Compression/Quantizers.h"

namespace sparse_opt {

/// The values that quantisation allows: each entry is a code times its step.
struct RoundingGrid {
  Matrix steps;
  CodeRange range;
};

/// For each scale of `layout`, the bound at which `values` lose the least to
/// rounding and clipping together, of a few up to their largest magnitude.
std::vector<float> findLeastErrorBounds(std::span<const float> values,
                                        const ScaleLayout &layout,
                                        CodeRange range);

/// Wanda (arXiv 2306.11695) keeps the largest magnitudes, each times the norm
/// of its input. `energies` are the squares of those norms. Returns the mask.
Matrix pruneByWanda(Matrix &weight, std::span<const float> energies,
                    GroupPattern pattern);

/// SparseGPT (arXiv 2301.00774) chooses each group's mask as the sweep reaches
/// it. Given a `grid`, it rounds the kept entries in the same sweep. `feedback`
/// must visit the columns in their own order. Returns the mask.
Matrix pruneBySparseGPT(Matrix &weight, const ErrorFeedback &feedback,
                        GroupPattern pattern,
                        const RoundingGrid *grid = nullptr);

/// GPTQ: rounds `weight` to `grid`. Whatever feedback reaches an entry that
/// `mask` drops is passed on, and the entry stays zero.
void roundWithFeedback(Matrix &weight, const ErrorFeedback &feedback,
                       const RoundingGrid &grid, const Matrix *mask = nullptr);

/// Searches for the mask and the kept values together, by the alternating
/// direction method of multipliers, and then solves for the best values under
/// that mask. Weights with one input can share it.
class MaskSearch {
public:
  /// `hessian` is the sum of x xᵀ over `numTokens` inputs, not all zero. The
  /// fewer those are, the more it is damped. It must outlive the search.
  MaskSearch(const Matrix &hessian, int64_t numTokens);

  /// What is added to each entry of the diagonal, as a share of it.
  float getDamping() const { return damping; }

  /// Moves `weight` so that its outputs gain as much of d as it can give them.
  /// `drift` is the sum of d xᵀ.
  void correct(Matrix &weight, Matrix drift) const;

  /// Returns the mask.
  Matrix prune(Matrix &weight, GroupPattern pattern) const;

private:
  /// Sets `result` to the damped statistics of inputs that were divided by
  /// `norms`, with `shift` more on the diagonal.
  void normalize(float shift, Matrix &result) const;
  Matrix findMask(const Matrix &target, GroupPattern pattern, Matrix &weight,
                  Matrix &factor) const;

  const Matrix &hessian;
  std::vector<float> norms;
  float damping;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_PRUNERS_H
