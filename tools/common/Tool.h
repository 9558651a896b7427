//===- Tool.h - What the tools on LLVM share --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TOOLS_COMMON_TOOL_H
#define SPARSE_OPT_TOOLS_COMMON_TOOL_H

#include "mlir/Support/LLVM.h"

namespace mlir::asp {

/// Makes a lack of memory, threads or room for a file end the process with one
/// line and status 1. That, like an interrupt, removes unfinished output. For
/// `main` to call first.
void installFailureHandlers();

/// Has `write` create the file at the path that it is given, which becomes
/// `destination` on success. A pipe, a device or `-` is written directly.
LogicalResult writeWhole(StringRef destination,
                         function_ref<LogicalResult(StringRef path)> write);

} // namespace mlir::asp

#endif // SPARSE_OPT_TOOLS_COMMON_TOOL_H
