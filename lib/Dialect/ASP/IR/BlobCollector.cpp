//===- BlobCollector.cpp - Frees weights that were replaced ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/BlobCollector.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::asp;

/// On the module while collecting is allowed.
constexpr StringLiteral kOwnsBlobsAttr = "asp.owns_blobs";

void asp::freeUnusedBlobs(ModuleOp module) {
  llvm::StringSet<> used;
  AttrTypeWalker walker;
  walker.addWalk([&](DenseResourceElementsAttr blob) {
    used.insert(blob.getRawHandle().getKey());
  });
  module.walk([&](Operation *op) { walker.walk(op->getAttrDictionary()); });

  DialectResourceBlobManager &manager =
      DenseResourceElementsHandle::getManagerInterface(module.getContext())
          .getBlobManager();
  SmallVector<StringRef> unused;
  manager.getBlobMap([&](const auto &blobs) {
    for (StringRef name : blobs.keys())
      if (!used.contains(name))
        unused.push_back(name);
  });
  for (StringRef name : unused)
    manager.update(name, AsmResourceBlob());
}

LogicalResult BlobCollector::allow(ModuleOp module,
                                   function_ref<LogicalResult()> run) {
  module->setAttr(kOwnsBlobsAttr, UnitAttr::get(module.getContext()));
  LogicalResult result = run();
  module->removeAttr(kOwnsBlobsAttr);
  return result;
}

BlobCollector::BlobCollector(ModuleOp module) : module(module) {
  if (!module->hasAttr(kOwnsBlobsAttr))
    return;
  // Each collection walks the module, so their number must not grow with it.
  constexpr int64_t kMaxCollections = 16, kMinBytes = 16 << 20;
  int64_t total = 0;
  for (ParamOp param : module.getOps<ParamOp>())
    total += getStorageBytes(param.getTensorType());
  limit = std::max(total / kMaxCollections, kMinBytes);
}

bool BlobCollector::isDue(int64_t bytes) {
  pending += bytes;
  if (pending < limit)
    return false;
  pending = 0;
  return true;
}

void BlobCollector::freeReplaced(int64_t bytes) {
  if (isDue(bytes))
    freeUnusedBlobs(module);
}

void BlobCollector::dropUnread(int64_t bytes) {
  auto uses = isDue(bytes) ? SymbolTable::getSymbolUses(&module.getBodyRegion())
                           : std::nullopt;
  if (!uses)
    return;
  DenseSet<StringAttr> read;
  for (const SymbolTable::SymbolUse &use : *uses)
    if (!isa<ReadOp>(use.getUser()) || !use.getUser()->use_empty())
      read.insert(use.getSymbolRef().getRootReference());
  for (ParamOp param : module.getOps<ParamOp>()) {
    RankedTensorType type = param.getTensorType();
    if (!param.getIsMutable() && !type.getEncoding() &&
        !read.contains(param.getSymNameAttr()))
      param.setValueAttr(cast<ElementsAttr>(Builder(module).getZeroAttr(type)));
  }
  freeUnusedBlobs(module);
}
