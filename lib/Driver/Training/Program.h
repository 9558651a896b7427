//===- Program.h - The compiled steps of a training run ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRAM_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRAM_H

#include "Recovery.h"
#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Runtime/Safetensors.h"

namespace mlir::asp {

/// A model with entry points for training, loaded and ready to run.
struct TrainingProgram {
  sparse_opt::Model model;
  /// The parameters that training leaves as they are.
  sparse_opt::SafetensorsFile constants;
  /// For distillation: the model as it was before pruning.
  std::optional<sparse_opt::Model> teacher;
  std::optional<Recovery> recovery;
  /// How the model was pruned.
  Report report;
};

/// With `split`, the gradients and the update are separate entry points.
FailureOr<TrainingProgram> compileForTraining(const TrainOptions &options,
                                              bool split,
                                              llvm::raw_ostream &diagnostics);

/// Compiles the model with the weights of `checkpoint` into the output folder,
/// which keeps that file. `start` is the report of the training program.
FailureOr<Report> compileTrained(const CompileOptions &options,
                                 const std::filesystem::path &checkpoint,
                                 const Report &start,
                                 llvm::raw_ostream &diagnostics);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRAM_H
