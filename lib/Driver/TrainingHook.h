//===- TrainingHook.h - Where training joins a compilation ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAININGHOOK_H
#define SPARSE_OPT_LIB_DRIVER_TRAININGHOOK_H

#include "StageRunner.h"
#include "sparse-opt/Driver/Compile.h"

namespace mlir::asp {

/// Throws `sparse_opt::Error` for flags that are wrong or do not go together.
void checkOptions(const CompileOptions &options);

/// Gets the module once it is pruned. It may run stages, change parameters, and
/// add files to the `folder` that becomes the compiled model.
using TrainingHook = function_ref<LogicalResult(
    ModuleOp module, StageRunner &stages, const std::filesystem::path &folder)>;

/// With `isTrained`, the hook brings the final weights, so calibration has none
/// to find.
FailureOr<Report> compile(const CompileOptions &options,
                          llvm::raw_ostream &diagnostics, TrainingHook hook,
                          bool isTrained = false);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_TRAININGHOOK_H
