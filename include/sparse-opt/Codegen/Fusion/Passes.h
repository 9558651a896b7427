//===- Passes.h - Grouping ops into kernels ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The front half of every back end. After the fusion pipeline, an entry point
// is one block of ops that cost nothing (`asp.read`, scalar arithmetic, checks,
// `tensor.empty`, reshapes and casts) and of kernel ops on dense row-major
// buffers: `linalg.generic`, `asp.masked_matmul`, `asp.attention`, `asp.norm`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_FUSION_PASSES_H
#define SPARSE_OPT_CODEGEN_FUSION_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::asp {

/// Attention kernels keep whole rows on chip. Deeper attention is not fused.
inline constexpr int64_t kMaxAttentionDepth = 256;
/// A direct int8 convolution keeps a few whole windows on the stack.
inline constexpr int64_t kMaxPatchColumns = 12 * 1024;

#define GEN_PASS_DECL
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"

/// Adds the passes that group a module's ops into kernels. `precision` is the
/// operand type of products, "f32", "tf32", "f16" or "bf16", or empty to keep
/// it. `kernels` says which quantised products the back end has kernels for.
void buildFusionPipeline(OpPassManager &manager, StringRef precision,
                         const LegalizeForKernelsPassOptions &kernels = {});

/// Registers these passes, and the pipeline as `--asp-form-kernels`.
void registerFusionPasses();

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_FUSION_PASSES_H
