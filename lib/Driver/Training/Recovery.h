//===- Recovery.h - Distillation that needs no tuning -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Calibrated pruning leaves a model close to its teacher, and the usual
// settings would undo more than they mend. So distillation from there has its
// own.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_RECOVERY_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_RECOVERY_H

#include "sparse-opt/Driver/Train.h"
#include "sparse-opt/Runtime/Safetensors.h"

namespace mlir::asp {

/// The options for compiling the model that is to be trained, as far as they
/// concern its pruning. Distillation calibrates on its data unless told
/// otherwise.
CompileOptions getStudentOptions(const TrainOptions &options);

/// The checkpoint that the run goes on from, if any.
std::optional<sparse_opt::SafetensorsFile>
openResumed(const TrainOptions &options);

/// The settings of such a run: the user's, or else ones that suit the model.
struct Recovery {
  static constexpr int kBatchSize = 16;
  /// The setting that marks a checkpoint of such a run.
  static constexpr char kSetting[] = "recovery";

  /// Nothing unless `options` distil a model that was calibrated, here or
  /// earlier. `module` is that model, pruned; its weights get their factors
  /// of the rate.
  static std::optional<Recovery> plan(ModuleOp module,
                                      const TrainOptions &options,
                                      const CompileOptions &student);

  /// Rises over the first tenth of the steps, and then falls to zero.
  double getRate(int64_t step, int64_t numSteps) const;

  double peakRate;
  double temperature;
  /// By default, the matrices that pruning has left alone.
  std::vector<std::string> freeze;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_RECOVERY_H
