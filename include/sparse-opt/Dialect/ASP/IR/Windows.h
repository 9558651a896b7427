//===- Windows.h - Sliding windows of convolutions --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A convolution is an `asp.masked_matmul` that indexes some dimensions of its
// input with `stride * output + dilation * kernel`. Padding is a `tensor.pad`
// before it, and groups are a batch loop.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_WINDOWS_H
#define SPARSE_OPT_DIALECT_ASP_IR_WINDOWS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// A dimension of a product's input along which a window slides.
struct Window {
  unsigned dimension;
  /// The token loop that moves the window.
  unsigned outputLoop;
  /// The summed loop that moves within it.
  unsigned kernelLoop;
  int64_t stride, dilation;
};

/// The windows of a product with these maps, by dimension. Fails unless every
/// other index of the input is a loop, and no loop is in two indices.
FailureOr<SmallVector<Window>>
matchWindows(AffineMap inputMap, AffineMap weightMap, AffineMap resultMap);

/// The windows of `op`, by dimension. Only a convolution has any.
SmallVector<Window> getWindows(MaskedMatmulOp op);

inline bool isConvolution(MaskedMatmulOp op) {
  return !op.getInputMap().isProjectedPermutation();
}

/// The summed loops that belong to no window: a convolution's input channel.
SmallVector<unsigned> getChannelLoops(MaskedMatmulOp op);

/// Whether `op` is a convolution that filters each channel on its own.
bool isDepthwise(MaskedMatmulOp op);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_IR_WINDOWS_H
