//===- WeightNames.h - Module names of exported weights ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_WEIGHTNAMES_H
#define SPARSE_OPT_LIB_TARGET_ONNX_WEIGHTNAMES_H

#include "llvm/ADT/StringMap.h"

namespace onnx {
class GraphProto;
} // namespace onnx

namespace mlir::asp {

/// PyTorch's exporters store the weight of a linear layer transposed, under a
/// generated name such as `onnx::MatMul_787`. Maps those names back to the
/// author's, such as `fc.weight`, wherever the graph leaves no doubt.
llvm::StringMap<std::string> recoverWeightNames(const onnx::GraphProto &graph);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_WEIGHTNAMES_H
