//===- Report.h - What happened to each layer -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_REPORT_H
#define SPARSE_OPT_DRIVER_REPORT_H

#include "mlir/IR/BuiltinOps.h"

#include <string>
#include <vector>

namespace mlir::asp {

/// The decisions that passes have recorded on the weights of a module.
struct Report {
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

  std::vector<Layer> layers;
  std::vector<Unfolded> unfolded;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_REPORT_H
