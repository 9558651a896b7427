//===- Patches.h - The windows of a channels-last convolution ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_PATCHES_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_PATCHES_H

#include "sparse-opt/Codegen/Common/Kernel.h"

namespace mlir::asp::cpu {

/// The input of the convolution `op`, with strides for the loops of its
/// windows too.
StridedView getWindowedInput(const KernelArguments &arguments,
                             MaskedMatmulOp op);

/// Copies the window of `token` to `row`, in the order of the reduction. The
/// input must have its channels last.
void copyPatch(CodeBuilder &b, const KernelArguments &arguments,
               MaskedMatmulOp op, ArrayRef<Int> token, Pointer row);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_PATCHES_H
