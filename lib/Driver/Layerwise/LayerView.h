//===- LayerView.h - A product as a matrix times vectors --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERVIEW_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERVIEW_H

#include "Blocks.h"
#include "sparse-opt/Compression/Matrix.h"

namespace mlir::asp {

/// Shows a product, whatever its maps, as a matrix that multiplies a vector for
/// each token. The matrix has a row for each feature, and a column for each
/// point of the summed loops. Of those the innermost is the one that N:M groups
/// run along, so a convolution's columns go by position and then by channel.
class LayerView {
public:
  /// Why `product` has no such view, if there is a reason.
  static std::optional<StringRef> findObstacle(MaskedMatmulOp product);

  /// Zeros pad the innermost loop to a multiple of `alignment`.
  LayerView(MaskedMatmulOp product, int64_t alignment);

  int64_t getNumColumns() const { return std::ssize(weightColumns); }
  int64_t getNumPaddingColumns() const;

  /// Between the matrix and the elements of the weight, in row-major order.
  sparse_opt::Matrix toMatrix(ArrayRef<float> elements) const;
  std::vector<float> toElements(const sparse_opt::Matrix &matrix) const;

  /// Whether the two multiply the same vectors.
  bool sharesInput(const LayerView &other) const;

  /// Where in a tensor the vectors are: entry `i` of the vector of token `t` is
  /// element `tokens[t] + entries[i]`, or zero if `entries[i]` is negative.
  struct Offsets {
    std::vector<int64_t> tokens, entries;
  };
  /// These are for the product's input and result, given the input's `shape`.
  Offsets locateInputs(ArrayRef<int64_t> shape) const;
  Offsets locateResults(ArrayRef<int64_t> shape) const;

  MaskedMatmulOp getProduct() const { return product; }

private:
  SmallVector<int64_t> getLoopSizes(ArrayRef<int64_t> inputShape) const;

  MaskedMatmulOp product;
  MatmulLoops loops;
  int64_t alignment;
  std::vector<int64_t> weightRows, weightColumns;
};

/// A tensor of `stream` that is laid out like the input or the result of
/// `view`.
struct VectorSource {
  const BlockStream *stream;
  const LayerView *view;
  /// Null for the input itself.
  Value result;
};

/// Calls `visit` until it has seen the vectors of all tokens that are not
/// padding. It gets a block for each source, with the same tokens as columns,
/// and may overwrite them.
void forEachChunk(ArrayRef<VectorSource> sources,
                  function_ref<void(ArrayRef<sparse_opt::Block>)> visit);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_LAYERVIEW_H
