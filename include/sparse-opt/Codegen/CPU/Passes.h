//===- Passes.h - Passes of the CPU back end --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_CPU_PASSES_H
#define SPARSE_OPT_CODEGEN_CPU_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::asp {

#define GEN_PASS_DECL
#include "sparse-opt/Codegen/CPU/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "sparse-opt/Codegen/CPU/Passes.h.inc"

struct LowerToCPUOptions : PassPipelineOptions<LowerToCPUOptions> {
  Option<std::string> precision{
      *this, "precision",
      llvm::cl::desc("Round the operands of products to f32, f16 or bf16")};
  Option<unsigned> lanes{
      *this, "lanes", llvm::cl::init(0),
      llvm::cl::desc("The f32 lanes of a vector, or 0 for this machine's")};
  Option<std::string> instructions{
      *this, "instructions",
      llvm::cl::desc("The vector instruction set, if not this machine's")};
  Option<bool> generic{
      *this, "generic",
      llvm::cl::desc("Compute products and attention by plain loops")};
};

/// Takes raised and pruned IR to LLVM-dialect functions and packed parameters,
/// which `emitSharedLibrary` compiles for `HostProcessor::getNative()`.
void buildLowerToCPUPipeline(OpPassManager &pm,
                             const LowerToCPUOptions &options);

/// Registers that pipeline as `--asp-lower-to-cpu`.
void registerLowerToCPUPipeline();

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_CPU_PASSES_H
