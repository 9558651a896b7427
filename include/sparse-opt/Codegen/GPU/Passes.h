//===- Passes.h - The GPU back end ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_GPU_PASSES_H
#define SPARSE_OPT_CODEGEN_GPU_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::asp {

#define GEN_PASS_DECL
#include "sparse-opt/Codegen/GPU/Passes.h.inc"

/// Marks a GPU function for `--asp-approximate-divisions`.
inline constexpr StringLiteral kApproximateAttrName = "asp.approximate";

struct LowerToGPUOptions : PassPipelineOptions<LowerToGPUOptions> {
  Option<std::string> precision{
      *this, "precision",
      llvm::cl::desc(
          "The operand type of products, f16, bf16 or tf32; by default "
          "they keep theirs")};
  Option<std::string> chip{*this, "chip",
                           llvm::cl::desc("The GPU architecture"),
                           llvm::cl::init("sm_80")};
  Option<std::string> tuning{*this, "tuning",
                             llvm::cl::desc("A tuning table to read")};
  Option<std::string> schedule{
      *this, "schedule",
      llvm::cl::desc(
          "An #asp.gpu_schedule to force on products with a frozen weight")};
  Option<std::string> candidates{
      *this, "candidates",
      llvm::cl::desc("A file for a tuning table of every candidate schedule")};
};

/// Adds the passes that turn entry points on tensors into host functions and
/// one `gpu.module`, both in the LLVM dialect.
void buildLowerToGPUPipeline(OpPassManager &pm,
                             const LowerToGPUOptions &options);

/// Registers these passes, and the pipeline as `--asp-lower-to-gpu`.
void registerGPUPasses();

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_GPU_PASSES_H
