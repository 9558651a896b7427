//===- Padding.h - Pads imported tensors ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_PADDING_H
#define SPARSE_OPT_LIB_TARGET_ONNX_PADDING_H

#include "GraphBuilder.h"

namespace mlir::asp {

/// Surrounds the last dimensions of `input` with the scalar `filler`. No amount
/// may be negative.
Tensor pad(GraphBuilder &builder, const Tensor &input, ArrayRef<Size> before,
           ArrayRef<Size> after, Value filler);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_PADDING_H
