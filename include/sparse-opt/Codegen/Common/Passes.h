//===- Passes.h - Passes that both back ends use ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_PASSES_H
#define SPARSE_OPT_CODEGEN_COMMON_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::asp {

#define GEN_PASS_DECL
#include "sparse-opt/Codegen/Common/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "sparse-opt/Codegen/Common/Passes.h.inc"

/// Adds the passes that take the code of generators, on the host or in a
/// `gpu.module`, down to the LLVM dialect. Parameters stay as they are.
void buildLowerToLLVMPipeline(OpPassManager &pm);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_PASSES_H
