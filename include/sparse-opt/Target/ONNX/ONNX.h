//===- ONNX.h - Import and export of ONNX models ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TARGET_ONNX_ONNX_H
#define SPARSE_OPT_TARGET_ONNX_ONNX_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::asp {

/// Imports the model at `path` as `func.func @main`, with an `asp.param` for
/// each weight. Loads the dialects that it needs. On failure, emits a
/// diagnostic and returns null.
OwningOpRef<ModuleOp> importONNX(StringRef path, MLIRContext *context);

/// Writes the model at `sourcePath`, from which `module` was imported, with the
/// current values of the module's parameters and their masks applied. Only a
/// model over 2 GB has external data, in a file at `dataPath` that must end up
/// beside it. On failure, emits a diagnostic.
LogicalResult exportONNX(ModuleOp module, StringRef sourcePath,
                         llvm::raw_ostream &os, StringRef dataPath = {});

/// The operators that `importONNX` supports, sorted by name.
SmallVector<StringRef> getSupportedONNXOps();

/// Prints them as a Markdown page.
void documentSupportedONNXOps(raw_ostream &os);

} // namespace mlir::asp

#endif // SPARSE_OPT_TARGET_ONNX_ONNX_H
