//===- Pipeline.cpp - The pipeline of the GPU back end --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tiles.h"
#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::asp {
#define GEN_PASS_REGISTRATION
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;

void asp::buildLowerToGPUPipeline(OpPassManager &pm,
                                  const LowerToGPUOptions &options) {
  // The passes below report an unknown chip.
  const Chip *chip = Chip::find(options.chip);
  bool hasFloat8 = chip && chip->hasFloat8;
  buildFusionPipeline(pm, options.precision,
                      {.int8 = true, .fp8 = hasFloat8, .tf32Attention = false});
  pm.addPass(createFuseNormRoundingPass());
  pm.addPass(createScheduleGPUPass(
      {options.chip, options.tuning, options.schedule, options.candidates}));
  pm.addPass(createLowerAffinePass());
  pm.addPass(createOutlineKernelsPass());
  pm.addPass(createGenerateGPUKernelsPass({options.chip}));
  pm.addPass(createLowerEntryPointsPass());
  pm.addPass(createExpandPowersPass());
  pm.addPass(createExpandMathPass());
  pm.addPass(createCSEPass());
  buildLowerToLLVMPipeline(pm);
  pm.addPass(createApproximateDivisionsPass());
}

void asp::registerGPUPasses() {
  registerCodegenGPUPasses();
  PassPipelineRegistration<LowerToGPUOptions>(
      "asp-lower-to-gpu", "Lowers a model to host code and GPU kernels",
      buildLowerToGPUPipeline);
}
