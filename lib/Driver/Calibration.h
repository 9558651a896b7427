//===- Calibration.h - Runs a model to see its activations ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_CALIBRATION_H
#define SPARSE_OPT_LIB_DRIVER_CALIBRATION_H

#include "Samples.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// Compiles a copy of `module` for this machine, runs it on `samples`, and
/// attaches `Statistics` to each observer that sees any data.
LogicalResult collectStatistics(ModuleOp module, const Samples &samples);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_CALIBRATION_H
