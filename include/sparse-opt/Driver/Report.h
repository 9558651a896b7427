//===- Report.h - What happened to each layer -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_REPORT_H
#define SPARSE_OPT_DRIVER_REPORT_H

#include "mlir/IR/BuiltinOps.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::asp {

/// The decisions that passes have recorded on the weights of a module.
struct Report {
  /// How far values a are from the values b that they should be.
  struct Error {
    /// max|a-b| / max|b|
    double max = 0;
    /// The root mean square of a-b, over that of b.
    double rms = 0;
  };

  /// What calibration found out about a layer.
  struct Calibration {
    int64_t numTokens = 0;
    /// Inputs that were zero in all of them.
    int64_t numDeadInputs = 0;
    /// Columns of the weight, which fewer tokens than that cannot tell apart.
    int64_t numInputs = 0;
    /// What the solver added to the diagonal of the statistics, as a share.
    float damping = 0;
    /// What the layer itself adds, on held-out samples.
    std::optional<Error> error;
    /// The RMS error at the outputs if no other layer were compressed.
    std::optional<double> sensitivity;
    /// Why it has no statistics.
    std::string note;
  };

  struct Output {
    std::string name;
    Error error;
  };

  struct Layer {
    std::string name;
    std::vector<int64_t> shape;
    std::string pattern;
    std::string method;
    std::string kernel;
    bool sparseKernel = false;
    /// Why the kernel is not sparse.
    std::string reason;
    /// Empty unless quantising was asked for, or the model came quantised.
    std::string quantization;
    /// What the compiled model stores for it.
    int64_t bytes = 0;
    /// Whether the channels that it sums over were reordered.
    bool isPermuted = false;
    std::optional<Calibration> calibration;

    /// The reason, and whatever was wrong with the statistics.
    std::string getNotes() const;
  };

  /// A dequantiser that runs in floating point.
  struct Unfolded {
    std::string name, reason;
  };

  /// Lists each parameter that carries a decision, in the module's order.
  static Report collect(ModuleOp module);
  /// Lists what `--asp-fold-qdq` has left, which lowering then replaces.
  static std::vector<Unfolded> collectUnfolded(ModuleOp module);

  void printTable(llvm::raw_ostream &os) const;
  void printJSON(llvm::raw_ostream &os) const;
  /// One page that needs no other file.
  void printHTML(llvm::raw_ostream &os) const;

  std::vector<Layer> layers;
  /// Empty unless errors were measured, on so many samples.
  std::vector<Output> outputs;
  int64_t numHeldOut = 0;
  std::vector<Unfolded> unfolded;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_REPORT_H
