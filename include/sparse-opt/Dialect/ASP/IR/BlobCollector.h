//===- BlobCollector.h - Frees weights that were replaced -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_BLOBCOLLECTOR_H
#define SPARSE_OPT_DIALECT_ASP_IR_BLOBCOLLECTOR_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// Frees every blob of the context that `module` does not use. They otherwise
/// live as long as the context.
void freeUnusedBlobs(ModuleOp module);

/// Lets a pass that replaces one weight after another free the old ones as it
/// goes, so that a model is never in memory twice. Other IR may share blobs, so
/// this does nothing unless the owner of the context has allowed it.
class BlobCollector {
public:
  /// Allows it during `run`. No IR but `module` may use the context's blobs.
  static LogicalResult allow(ModuleOp module,
                             function_ref<LogicalResult()> run);

  explicit BlobCollector(ModuleOp module);

  /// Notes that a value of `bytes` was replaced, and now and then frees those.
  /// The caller must hold no bytes of a value that the module no longer has.
  void freeReplaced(int64_t bytes);
  /// Likewise, once packed copies have taken over. A frozen parameter that
  /// nothing reads stays for the layer report, but with zeros as its value.
  void dropUnread(int64_t bytes);

private:
  bool isDue(int64_t bytes);

  ModuleOp module;
  int64_t pending = 0, limit = INT64_MAX;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_IR_BLOBCOLLECTOR_H
