//===- SharedLibrary.h - Compiles host code to a library --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_SHAREDLIBRARY_H
#define SPARSE_OPT_CODEGEN_COMMON_SHAREDLIBRARY_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// The processor that host code is compiled for.
struct HostProcessor {
  std::string triple;
  /// The processor to tune for, which does not restrict where code runs.
  std::string tuning;
  /// The extensions that the code may use, by LLVM's names.
  SmallVector<std::string> features;

  /// This machine, with its vector extensions.
  static HostProcessor getNative();
  /// Any processor of this machine's architecture: enough to launch on a GPU.
  static HostProcessor getBaseline();

  bool has(StringRef feature) const {
    return llvm::is_contained(features, feature);
  }
};

/// Compiles the LLVM-dialect functions of a lowered module, and links them
/// into a shared library at `path`.
LogicalResult emitSharedLibrary(ModuleOp module, const HostProcessor &processor,
                                StringRef path, bool optimize);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_SHAREDLIBRARY_H
