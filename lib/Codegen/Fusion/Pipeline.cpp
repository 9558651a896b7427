//===- Pipeline.cpp - The pipeline that forms kernels ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Fusion/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::asp {
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;

void asp::buildFusionPipeline(OpPassManager &manager, StringRef precision,
                              const LegalizeForKernelsPassOptions &kernels) {
  manager.addPass(createInlinerPass());
  manager.addPass(createFoldChannelScalesPass());
  manager.addPass(createSymbolDCEPass());
  manager.addPass(createCanonicalizerPass());
  if (!precision.empty())
    manager.addPass(createSetPrecisionPass({precision.str()}));
  manager.addPass(createLegalizeForKernelsPass(kernels));

  OpPassManager &functions = manager.nest<func::FuncOp>();
  functions.addPass(createSinkTransposesPass());
  functions.addPass(createFusePass());
}

namespace {
struct FusionOptions : PassPipelineOptions<FusionOptions> {
  Option<std::string> precision{
      *this, "precision",
      llvm::cl::desc("The operand type of products: f32, tf32, f16 or bf16")};
  Option<bool> int8{*this, "int8", llvm::cl::desc("Keep products of i8")};
  Option<bool> fp8{*this, "fp8", llvm::cl::desc("Keep products of f8E4M3FN")};
  Option<bool> convolutions{*this, "convolutions",
                            llvm::cl::desc("Keep windows in products")};
  Option<bool> training{
      *this, "training",
      llvm::cl::desc("Keep masks on mutable weights and on gradients")};
};
} // namespace

void asp::registerFusionPasses() {
  registerFusionImplPasses();
  PassPipelineRegistration<FusionOptions>(
      "asp-form-kernels", "Groups the ops of a module into kernels",
      [](OpPassManager &manager, const FusionOptions &options) {
        buildFusionPipeline(manager, options.precision,
                            {options.int8, options.fp8, options.convolutions,
                             options.training});
      });
}
