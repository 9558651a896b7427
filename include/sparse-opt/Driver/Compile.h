//===- Compile.h - From a model file to a compiled model --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_COMPILE_H
#define SPARSE_OPT_DRIVER_COMPILE_H

#include "sparse-opt/Driver/Report.h"

#include <optional>

namespace mlir::asp {

/// The flags of `sparse-compile`, which docs/compiling.md describes.
struct CompileOptions {
  /// An `.onnx`, `.mlir` or `.mlirbc` file.
  std::string model;
  std::string outputFolder;
  std::string target = "cpu";
  /// N:M.
  std::optional<std::string> prune;
  std::optional<std::string> method;
  std::vector<std::string> exclude;
  std::optional<std::string> quantize;
  /// Each is SELECTOR=ACTIVATIONS/WEIGHTS.
  std::vector<std::string> quantizeRules;
  std::optional<double> spqrOutliers;
  /// Safetensors files.
  std::vector<std::string> calibration;
  /// The most samples to take of those.
  std::optional<int> calibrationSamples;
  /// Safetensors files to measure errors on.
  std::vector<std::string> heldOut;
  std::optional<double> maxError;
  /// "on" or "off".
  std::optional<std::string> permute;
  std::optional<std::string> precision;
  std::optional<std::string> weights;
  std::optional<std::string> exportONNX;
  std::optional<std::string> exportSpQR;
  std::optional<std::string> exportWeights;
  std::optional<std::string> keepIR;
  /// A tuning table, for a GPU.
  std::optional<std::string> tuning;
  /// Whether to time on the local GPU the products that the table lacks.
  bool tune = false;
  /// Whether a CPU model gets the kernels for products, and LLVM's optimiser.
  bool optimize = true;
};

/// Compiles a model into `options.outputFolder`, in a context of its own. On
/// failure, prints the cause to `diagnostics` and leaves earlier output as it
/// was. Warnings go there too.
FailureOr<Report> compile(const CompileOptions &options,
                          llvm::raw_ostream &diagnostics);

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_COMPILE_H
