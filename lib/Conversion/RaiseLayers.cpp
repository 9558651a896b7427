//===- RaiseLayers.cpp - Recovers norms and attention ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RaiseLayers.h"

#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/IR/Iterators.h"

namespace mlir::asp {
#define GEN_PASS_DEF_RAISELAYERSPASS
#include "sparse-opt/Conversion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
struct RaiseLayersPass : asp::impl::RaiseLayersPassBase<RaiseLayersPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    SmallVector<MaskedMatmulOp> products;
    getOperation()->walk([&](MaskedMatmulOp op) { products.push_back(op); });
    for (MaskedMatmulOp product : products)
      splitBatch(rewriter, product);

    // Going backwards meets the last op of a layer first, so the match is as
    // large as possible, and then finds the layer's other ops unused.
    getOperation()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          // `Element` cannot tell the loops of nested payloads apart.
          if (op == getOperation() || succeeded(eraseIfUnused(rewriter, op)) ||
              op->getParentOfType<linalg::LinalgOp>())
            return;
          if (auto product = dyn_cast<MaskedMatmulOp>(op))
            raiseAttention(rewriter, product);
          else if (auto structured = dyn_cast<linalg::LinalgOp>(op))
            raiseNorms(rewriter, structured);
        });
  }
};
} // namespace
