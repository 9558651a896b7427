//===- ErrorFeedback.h - Compresses column by column ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// GPTQ (arXiv 2210.17323), SparseGPT and SpQR share one scheme. They fix the
// columns of a weight in turn, and after each move the columns still free so as
// to undo its error on the layer's outputs. They differ only in the step that
// fixes a column:
//
//     ErrorFeedback feedback(hessian, {.damping = 0.01f});
//     feedback.sweep(weight, /*groupSize=*/1,
//                    [](int64_t, ConstBlock, std::span<float> column) {
//                      for (float &value : column)
//                        value = std::round(value);
//                    });
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_ERRORFEEDBACK_H
#define SPARSE_OPT_COMPRESSION_ERRORFEEDBACK_H

#include "sparse-opt/Compression/Matrix.h"

#include <functional>

namespace sparse_opt {

struct FeedbackOptions {
  /// What is added to the diagonal, as a share of its mean.
  float damping = 0.01f;
  /// The column that each position of the sweep visits; empty for 0, 1, 2...
  std::vector<int64_t> order;
  /// Whether the weights of dead inputs become zero before the sweep, as in the
  /// published methods.
  bool clearDeadInputs = true;
};

/// The columns by descending energy of their inputs; the first of equals first.
std::vector<int64_t> getActivationOrder(const Matrix &hessian);

/// The inputs that were always zero.
int64_t countDeadInputs(const Matrix &hessian);

/// The factored statistics of one input, which any number of weights may share.
class ErrorFeedback {
public:
  /// `hessian` is any positive multiple of the sum of x xᵀ over the inputs x,
  /// and must be finite. If it is singular, the damping rises until it is not.
  explicit ErrorFeedback(const Matrix &hessian, FeedbackOptions options = {});

  /// The damping that was needed.
  float getDamping() const { return damping; }
  std::span<const int64_t> getOrder() const { return order; }
  /// For each position, the diagonal d of the upper triangular U, where Uᵀ U is
  /// the inverse of the damped statistics, scaled to a mean diagonal of one.
  /// Changing an entry by e costs (e / d)², once later columns have moved.
  std::span<const float> getPivots() const { return pivots; }
  /// U itself. Fixing position i moves position j by -U(i, j) times e / d.
  ConstBlock getFactor() const { return upper.all(); }

  /// Overwrites `column`, which holds the current values at `position`, with
  /// their final ones. `weight` is in the order of the sweep, and its columns
  /// are up to date from `position` to the end of that position's group.
  using Step = std::function<void(int64_t position, ConstBlock weight,
                                  std::span<float> column)>;

  /// Calls `step` for each position in turn. Before and after, `weight` is in
  /// its own order. Groups are `groupSize` positions; the last may be shorter.
  void sweep(Matrix &weight, int64_t groupSize, const Step &step) const;

private:
  void sweep(Block weight, Block errors, int64_t begin, int64_t end,
             int64_t groupSize, const Step &step) const;

  float damping;
  std::vector<int64_t> order;
  /// The positions to clear.
  std::vector<int64_t> dead;
  Matrix upper;
  std::vector<float> pivots;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_ERRORFEEDBACK_H
