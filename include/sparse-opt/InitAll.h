//===- InitAll.h - Registers the dialect and passes -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_INITALL_H
#define SPARSE_OPT_INITALL_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::asp {

/// Adds our dialect to `registry`.
void registerDialects(DialectRegistry &registry);

/// Makes our passes and pipelines available by name. Further calls do nothing.
void registerPasses();

} // namespace mlir::asp

#endif // SPARSE_OPT_INITALL_H
