//===- StageRunner.h - Runs pipelines one after another ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_STAGERUNNER_H
#define SPARSE_OPT_LIB_DRIVER_STAGERUNNER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

#include <filesystem>

namespace mlir::asp {

/// Takes a module through named stages. It frees the weights that a stage has
/// replaced, so nothing else may hold IR in the module's context.
class StageRunner {
public:
  /// Given a `folder`, saves the module there now and after each stage.
  StageRunner(ModuleOp module, std::optional<std::filesystem::path> folder);

  LogicalResult run(StringRef name, function_ref<void(OpPassManager &)> build);

  /// Runs a stage that is not a pipeline. `origin` heads its saved IR.
  LogicalResult runStep(StringRef name, StringRef origin,
                        function_ref<LogicalResult()> step);

private:
  void finishStage(StringRef name, StringRef origin);

  ModuleOp module;
  std::optional<std::filesystem::path> folder;
  unsigned numStages = 0;
  /// The file that holds the current module.
  std::string lastSaved;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_STAGERUNNER_H
