//===- Pipeline.cpp - From raised IR to CPU code --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/CPU/Passes.h"

#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void asp::buildLowerToCPUPipeline(OpPassManager &pm,
                                  const LowerToCPUOptions &options) {
  buildFusionPipeline(pm, options.precision,
                      {.int8 = true,
                       .convolutions = true,
                       .training = !options.generic,
                       .generic = options.generic});
  pm.addPass(
      createScheduleCPUKernelsPass({options.lanes, options.instructions}));
  pm.addPass(createLowerAffinePass());
  pm.addPass(createOutlineKernelsPass());
  pm.addPass(
      createGenerateCPUKernelsPass({options.lanes, options.instructions}));
  pm.addPass(createLowerEntryPointsPass());
  // Half of the generated ops are repeats, which would slow each later pass.
  pm.addPass(createCSEPass());

  // Processors compute with bf16 only through library calls, so it is widened
  // and rounded with integer instructions instead.
  pm.addPass(createExpandMathPass());
  pm.addPass(arith::createArithEmulateUnsupportedFloats({{"bf16"}, "f32"}));
  pm.addPass(arith::createArithExpandOpsPass({.includeBf16 = true}));
  buildLowerToLLVMPipeline(pm);
}

void asp::registerLowerToCPUPipeline() {
  PassPipelineRegistration<LowerToCPUOptions>(
      "asp-lower-to-cpu", "Fuse, pack weights and generate CPU kernels",
      buildLowerToCPUPipeline);
}
