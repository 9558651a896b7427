//===- FuseNormRounding.cpp - Rounds in the kernel of a norm --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::asp {
#define GEN_PASS_DEF_FUSENORMROUNDINGPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Whether `op` only rounds the result of `norm` to 16 bits.
static bool isRounding(Operation *op, NormOp norm) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || !generic.isSingleInputOutput() ||
      !generic.isAllParallelLoops() ||
      generic.getInputs().front() != norm.getResult() ||
      !llvm::all_equal(generic.getIndexingMapsArray()) ||
      !generic.getIndexingMapsArray().front().isPermutation())
    return false;
  Block *body = generic.getBody();
  auto rounding =
      body->getTerminator()->getOperand(0).getDefiningOp<arith::TruncFOp>();
  return rounding && body->getOperations().size() == 2 &&
         rounding.getIn() == body->getArgument(0) &&
         !rounding.getRoundingmode() &&
         isa<Float16Type, BFloat16Type>(rounding.getType()) &&
         op->getResult(0).getType() == norm.getType().clone(rounding.getType());
}

static void fuseRounding(NormOp norm) {
  auto user = llvm::find_if(
      norm->getUsers(), [&](Operation *op) { return isRounding(op, norm); });
  if (user == norm->user_end() || !norm.getType().getElementType().isF32() ||
      norm.getType().getShape() != norm.getInput().getType().getShape())
    return;

  Operation *rounding = *user;
  IRRewriter rewriter(norm);
  Location loc = norm.getLoc();
  Type type = rounding->getResult(0).getType();
  Value init = tensor::EmptyOp::create(
      rewriter, loc, tensor::getMixedSizes(rewriter, loc, norm.getInit()),
      getElementTypeOrSelf(type));
  auto fused = NormAndRoundOp::create(rewriter, loc, norm.getType(), type,
                                      norm.getInput(), norm.getScale(),
                                      norm.getBias(), norm.getInit(), init,
                                      norm.getEpsilonAttr(), norm.getRmsAttr());
  rewriter.replaceOp(rounding, fused.getRounded());
  rewriter.replaceOp(norm, fused.getResult());
}

namespace {
struct FuseNormRoundingPass
    : asp::impl::FuseNormRoundingPassBase<FuseNormRoundingPass> {
  void runOnOperation() override {
    SmallVector<NormOp> norms;
    getOperation()->walk([&](NormOp norm) { norms.push_back(norm); });
    llvm::for_each(norms, fuseRounding);
  }
};
} // namespace
