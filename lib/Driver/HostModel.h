//===- HostModel.h - Models that the driver runs itself ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H
#define SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H

#include "sparse-opt/Runtime/Model.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// A temporary folder, which is removed with all that it holds.
class ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  ~ScratchFolder();

  const std::filesystem::path &getPath() const { return path; }

private:
  std::filesystem::path path;
};

/// The entry point that samples are for: the only one, or else `main`.
func::FuncOp findSampledEntryPoint(ModuleOp module);

/// Lowers `module` for this machine's processor, and loads the result.
FailureOr<sparse_opt::Model> compileForHost(ModuleOp module,
                                            StringRef precision = "");

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H
