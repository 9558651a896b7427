//===- InitAll.h - Registration for tools and hosts -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_INITALL_H
#define SPARSE_OPT_INITALL_H

#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

namespace mlir::asp {

/// Adds our dialect to `registry`.
inline void registerDialects(DialectRegistry &registry) {
  registry.insert<ASPDialect>();
}

/// Makes our passes and pipelines available by name.
inline void registerPasses() {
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

} // namespace mlir::asp

#endif // SPARSE_OPT_INITALL_H
