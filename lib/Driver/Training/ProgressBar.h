//===- ProgressBar.h - Progress through an epoch ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRESSBAR_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRESSBAR_H

#include "llvm/Support/raw_ostream.h"

#include <chrono>
#include <vector>

namespace mlir::asp {

/// Times the steps of an epoch. On a terminal it also keeps a line up to date,
/// and erases it at the end.
class ProgressBar {
public:
  ProgressBar(llvm::raw_ostream &os, std::string title, int64_t numSteps);
  ~ProgressBar();

  /// Notes that the epoch has now had `stepsDone` steps.
  void advance(int64_t stepsDone, double loss);
  double getMedianMilliseconds();

private:
  using Clock = std::chrono::steady_clock;

  llvm::raw_ostream &os;
  std::string title;
  int64_t numSteps;
  bool isShown = os.is_displayed();
  Clock::time_point lastStep = Clock::now(), lastDrawn;
  std::vector<double> milliseconds;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_PROGRESSBAR_H
