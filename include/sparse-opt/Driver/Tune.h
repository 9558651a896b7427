//===- Tune.h - Measuring schedules on a GPU --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_TUNE_H
#define SPARSE_OPT_DRIVER_TUNE_H

#include "sparse-opt/Codegen/GPU/Tuning.h"

#include <filesystem>

namespace mlir::asp {

/// The file that `--tune` adds to a compiled model.
inline constexpr char kTuningFile[] = "tuning.json";

/// Compiles the most promising schedules of `product` into the existing
/// `folder`, for a `sparse_opt::TrialRunner`: for each of `tokens`, the cost
/// model's best `count`, and its best of the other kind if those are all sparse
/// or all dense. Returns an entry for each trial, with the best guesses first.
/// May also throw `sparse_opt::Error`.
FailureOr<TuningTable> compileTrials(MLIRContext *context, GPUProduct product,
                                     ArrayRef<int64_t> tokens, unsigned count,
                                     const std::filesystem::path &folder);

/// Times schedules on the first GPU for those products of `candidates` that
/// have one frozen weight and no entry in `table`, and adds them to it. A
/// schedule with wrong results gets a warning and no entry. May also throw.
LogicalResult tune(MLIRContext *context, const TuningTable &candidates,
                   TuningTable &table);

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_TUNE_H
