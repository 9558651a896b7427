//===- Patterns.cpp - The reference lowering ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Conversion/Patterns.h"

#include "sparse-opt/Conversion/Passes.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
struct LowerToLinalg : RewritePattern {
  explicit LowerToLinalg(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa_and_present<ASPDialect>(op->getDialect()))
      return failure();
    return lowerToLinalg(rewriter, op);
  }
};
} // namespace

void asp::populateASPToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add<LowerToLinalg>(patterns.getContext());
}
