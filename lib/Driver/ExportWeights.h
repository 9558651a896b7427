//===- ExportWeights.h - Weights for their framework ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_EXPORTWEIGHTS_H
#define SPARSE_OPT_LIB_DRIVER_EXPORTWEIGHTS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

#include <filesystem>

namespace mlir::asp {

/// Writes a model's weights back as its author named and shaped them.
class WeightExporter {
public:
  /// Takes the module as it was read, since raising may split a dimension.
  explicit WeightExporter(ModuleOp module);

  /// Writes a safetensors file with the floating-point parameters as they are
  /// now, and their masks. Throws `sparse_opt::Error` on failure.
  void write(const std::filesystem::path &path) const;

private:
  ModuleOp module;
  llvm::StringMap<RankedTensorType> sourceTypes;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_EXPORTWEIGHTS_H
