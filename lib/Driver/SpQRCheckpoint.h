//===- SpQRCheckpoint.h - SpQR models of Hugging Face -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a checkpoint, the linear layer `m` has four arrays in place of `m.weight`,
// and `config.json` repeats their lengths.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_SPQRCHECKPOINT_H
#define SPARSE_OPT_LIB_DRIVER_SPQRCHECKPOINT_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/IR/BuiltinOps.h"

#include <filesystem>

namespace mlir::asp {

/// The configuration of a folder that holds an SpQR model.
class SpQRCheckpoint {
public:
  /// Returns nothing if `path` is anything else.
  static std::optional<SpQRCheckpoint> open(const std::filesystem::path &path);

  /// If `tensor` is one of the arrays of a layer: the name of its weight.
  static std::optional<std::string> getWeightName(StringRef tensor);

  /// Encodes the weight of every linear layer that is not excluded. Products
  /// must be raised, since they tell which dimension holds the inputs.
  void replaceLayers(ModuleOp module) const;

private:
  bool isExcluded(StringRef layer) const;

  std::filesystem::path folder;
  std::map<std::string, int64_t> shapes;
  std::vector<std::string> excluded;
};

/// Writes the parameters of `module` to `folder`, as transformers loads them.
/// If they came from the Hugging Face folder `source`, that gives their names,
/// the tensors that the graph lacks, and the rest of the configuration.
void writeSpQRCheckpoint(ModuleOp module,
                         const std::optional<std::string> &source,
                         const std::filesystem::path &folder);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_SPQRCHECKPOINT_H
