//===- Train.h - Trains a model ---------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_TRAIN_H
#define SPARSE_OPT_DRIVER_TRAIN_H

#include "sparse-opt/Driver/Compile.h"

namespace mlir::asp {

/// The flags of `sparse-train`, which docs/training.md describes.
struct TrainOptions {
  CompileOptions compile;
  std::string data;
  std::optional<std::string> validation;
  std::string loss;
  /// The model to distil from, if not the one that is trained.
  std::optional<std::string> teacher;
  std::optional<double> temperature;
  std::string optimizer = "adamw";
  std::optional<double> learningRate;
  double momentum = 0.9;
  double weightDecay = 0;
  std::vector<std::string> noDecay;
  double clipNorm = 0;
  double clipValue = 0;
  std::vector<std::string> freeze;
  std::optional<std::string> schedule;
  std::optional<int> batchSize;
  std::optional<int> epochs;
  unsigned seed = 0;
  bool shuffle = true;
  bool resume = false;
  /// In steps; zero saves only at the end of each epoch.
  unsigned checkpointInterval = 0;
  int numThreads = 0;
  bool emulate = false;
  /// Whether a process that `mpirun` started trains with the other ranks. It
  /// may then do so only once, and must exit after a failure, to stop them too.
  bool joinRanks = true;
};

/// Trains a model, and compiles the result into the output folder beside its
/// checkpoint. Results go to `log`; the progress bar, warnings and the cause of
/// a failure go to `diagnostics`. A failure leaves the last checkpoint intact.
LogicalResult train(const TrainOptions &options, llvm::raw_ostream &log,
                    llvm::raw_ostream &diagnostics);

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_TRAIN_H
