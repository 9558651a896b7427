//===- InitAll.cpp - Registers the dialect and passes ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/InitAll.h"

#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include <mutex>

using namespace mlir;
using namespace mlir::asp;

void asp::registerDialects(DialectRegistry &registry) {
  registry.insert<ASPDialect>();
}

static void registerEachPass() {
  // Sorted by name.
  registerASPConversionPasses();
  registerASPPasses();
  registerASPTrainingPasses();
  registerASPQuantizationPasses();
  registerCodegenCPUPasses();
  registerCodegenCommonPasses();
  registerFusionPasses();
  registerLowerToCPUPipeline();
  registerGPUPasses();
}

void asp::registerPasses() {
  // MLIR aborts if a pipeline is registered twice.
  static std::once_flag once;
  std::call_once(once, registerEachPass);
}
