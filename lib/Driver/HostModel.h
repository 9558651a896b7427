//===- HostModel.h - Models that the driver runs itself ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H
#define SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H

#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Model.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// A temporary folder. As an output that is never committed, it is removed
/// after an interrupt too.
class ScratchFolder {
public:
  const std::filesystem::path &getPath() const { return output.getPath(); }

private:
  sparse_opt::AtomicOutput output{std::filesystem::temp_directory_path() /
                                      "sparse-opt.scratch",
                                  sparse_opt::AtomicOutput::Kind::NewFolder};
};

/// The entry point that samples are for: the only one, or else `main`.
func::FuncOp findSampledEntryPoint(ModuleOp module);

/// Lowers `module` for this machine's processor, and loads the result.
FailureOr<sparse_opt::Model> compileForHost(ModuleOp module,
                                            StringRef precision = "");

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_HOSTMODEL_H
