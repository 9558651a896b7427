//===- Functions.h - Inlines the local functions of a model -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_FUNCTIONS_H
#define SPARSE_OPT_LIB_TARGET_ONNX_FUNCTIONS_H

#include "ModelFile.h"

namespace mlir::asp {

/// The names of a function's own values start with this once it is inlined.
inline constexpr StringLiteral kLocalPrefix = "asp.local.";

/// Replaces each call of one of the model's functions by that function's nodes.
LogicalResult inlineFunctions(onnx::ModelProto &model, ErrorEmitter emitError);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_FUNCTIONS_H
