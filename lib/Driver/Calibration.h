//===- Calibration.h - Runs a model to see its activations ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_CALIBRATION_H
#define SPARSE_OPT_LIB_DRIVER_CALIBRATION_H

#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"

#include <span>

namespace mlir::asp {

/// One batch of the values that reach an `asp.observe`, in row-major order.
struct Observation {
  ObserveOp observer;
  ArrayRef<int64_t> shape;
  std::span<const float> values;
};

/// Compiles a copy of `module` for this machine, runs it on each batch of the
/// safetensors `files`, and shows `visit` what each observer of the entry point
/// sees. Only one batch is held at a time. The first axis of each input is the
/// sample, and files may differ in their other sizes.
LogicalResult streamObservations(ModuleOp module, ArrayRef<std::string> files,
                                 function_ref<void(const Observation &)> visit);

/// Attaches `Statistics` to each observer that sees any data.
LogicalResult collectStatistics(ModuleOp module, ArrayRef<std::string> files);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_CALIBRATION_H
