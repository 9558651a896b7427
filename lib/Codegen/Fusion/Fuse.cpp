//===- Fuse.cpp - Merging ops into fewer kernels --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A generic that is merged into one neighbour is lost to the others, so fusion
// runs in rounds, from the most valuable kind to the least.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Dims.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::asp {
#define GEN_PASS_DEF_FUSEPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Whether computing an element of `op` costs no more than loading it, as with
/// a copy, a fill or a range.
static bool isFree(linalg::GenericOp op) {
  return op.getNumDpsInputs() <= 1 &&
         llvm::all_of(op.getBody()->without_terminator(),
                      llvm::IsaPred<linalg::IndexOp, arith::ConstantOp,
                                    arith::IndexCastOp>);
}

/// Whether computing an element of `op` again costs less than a kernel would.
static bool isCheap(linalg::GenericOp op) {
  constexpr size_t kMaxCheapOps = 24;
  Block &body = *op.getBody();
  return body.getOperations().size() <= kMaxCheapOps &&
         llvm::none_of(body, [](Operation &nested) {
           return isa<math::MathDialect>(nested.getDialect()) ||
                  isa<arith::DivFOp, arith::RemFOp>(nested);
         });
}

/// Whether `consumer` reads each element of `input` at most once.
static bool readsOnce(linalg::GenericOp consumer, OpOperand *input) {
  AffineMap map = consumer.getMatchingIndexingMap(input);
  return map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         llvm::all_of(
             llvm::enumerate(consumer.getStaticLoopRanges()), [&](auto loop) {
               return loop.value() == 1 || map.isFunctionOfDim(loop.index());
             });
}

static bool isWorthFusing(OpOperand *input) {
  auto producer = input->get().getDefiningOp<linalg::GenericOp>();
  auto consumer = dyn_cast<linalg::GenericOp>(input->getOwner());
  if (!consumer || !isParallel(producer))
    return false;
  if (isFree(producer))
    return true;
  // Uses that differ only in position are merged into one first.
  return producer->hasOneUse() &&
         (readsOnce(consumer, input) ||
          (isCheap(producer) && consumer.isAllParallelLoops()));
}

/// Whether `input` is a reshape that alone keeps its user from being fused.
static bool isWorthCrossing(OpOperand *input) {
  Operation *reshape = input->get().getDefiningOp();
  if (!isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(
          reshape) ||
      !reshape->hasOneUse() || !reshape->getOperand(0).hasOneUse())
    return false;
  Operation *producer = reshape->getOperand(0).getDefiningOp();
  auto consumer = dyn_cast<linalg::GenericOp>(input->getOwner());
  if (!producer || !isParallel(consumer) || !consumer.isDpsInput(input) ||
      !consumer.getMatchingIndexingMap(input).isPermutation())
    return false;
  if (isa<MaskedMatmulOp>(producer))
    return isPlainArithmetic(consumer) &&
           consumer.getMatchingIndexingMap(input) ==
               consumer.getIndexingMapsArray().back();
  return isParallel(dyn_cast<linalg::GenericOp>(producer));
}

/// A check in a payload guards only that payload's loads, so it does not keep
/// an unused generic alive.
static LogicalResult eraseUnused(linalg::GenericOp op,
                                 PatternRewriter &rewriter) {
  if (op.getNumResults() == 0 || !op->use_empty())
    return failure();
  rewriter.eraseOp(op);
  return success();
}

/// Runs CSE. That hashes no regions, so it would compare each pair of generics
/// that read tensors only in their payloads, as padding does. For its duration
/// an attribute tells them apart.
static void mergeDuplicates(Operation *root) {
  IRRewriter rewriter(root->getContext());
  StringAttr key = rewriter.getStringAttr("asp.source");
  DenseMap<Value, int64_t> numbers;
  root->walk([&](tensor::ExtractOp extract) {
    if (auto op = dyn_cast<linalg::GenericOp>(extract->getParentOp())) {
      auto entry = numbers.try_emplace(extract.getTensor(), numbers.size());
      op->setAttr(key, rewriter.getIndexAttr(entry.first->second));
    }
  });
  DominanceInfo dominance(root);
  eliminateCommonSubExpressions(rewriter, dominance, root);
  root->walk([&](linalg::GenericOp op) { op->removeAttr(key); });
}

namespace {
struct FusePass : asp::impl::FusePassBase<FusePass> {
  /// Applies `patterns` along with the fusion of generics that `control`
  /// allows.
  LogicalResult runRound(RewritePatternSet patterns,
                         const linalg::ControlFusionFn &control) {
    MLIRContext *context = &getContext();
    patterns.add(eraseUnused, /*benefit=*/2);
    linalg::populateElementwiseOpsFusionPatterns(patterns, control);
    populateResolveDimsPatterns(patterns);
    tensor::populateFoldTensorEmptyPatterns(patterns);
    affine::AffineApplyOp::getCanonicalizationPatterns(patterns, context);
    linalg::GenericOp::getCanonicalizationPatterns(patterns, context);
    tensor::CollapseShapeOp::getCanonicalizationPatterns(patterns, context);
    tensor::EmptyOp::getCanonicalizationPatterns(patterns, context);
    tensor::ExpandShapeOp::getCanonicalizationPatterns(patterns, context);
    return applyPatternsGreedily(
        getOperation(), std::move(patterns),
        GreedyRewriteConfig().setUseTopDownTraversal().setMaxIterations(
            GreedyRewriteConfig::kNoLimit));
  }

  LogicalResult foldIntoLayers(RewritePatternSet patterns) {
    populateLayerFoldingPatterns(patterns);
    return runRound(std::move(patterns), [](OpOperand *input) {
      return getCopyMap(input->get().getDefiningOp<linalg::GenericOp>()) &&
             getCopyMap(dyn_cast<linalg::GenericOp>(input->getOwner()));
    });
  }

  /// Fuses only what keeps a generic fit to become an epilogue. Epilogues come
  /// second, because nothing can be fused into their extras.
  LogicalResult fuseArithmetic(RewritePatternSet patterns) {
    auto control = [](OpOperand *input) {
      return isWorthFusing(input) &&
             isPlainArithmetic(
                 input->get().getDefiningOp<linalg::GenericOp>()) &&
             isPlainArithmetic(cast<linalg::GenericOp>(input->getOwner()));
    };
    if (failed(runRound(std::move(patterns), control)))
      return failure();
    RewritePatternSet epilogues(&getContext());
    populateEpilogueFusionPatterns(epilogues);
    return runRound(std::move(epilogues), control);
  }

  void runOnOperation() override {
    MLIRContext *context = &getContext();
    // Each kind of reshape leaves the other kind behind when a generic crosses
    // it, so the two would never settle in one round.
    RewritePatternSet acrossExpand(context), acrossCollapse(context);
    linalg::populateFoldReshapeOpsByCollapsingPatterns(acrossExpand,
                                                       isWorthCrossing);
    linalg::populateFoldReshapeOpsByExpansionPatterns(acrossCollapse,
                                                      isWorthCrossing);

    // The reshapes of this would stand in the way of the first folds.
    RewritePatternSet sharedHeads(context);
    sharedHeads.add(splitSharedHeads);

    mergeDuplicates(getOperation());
    if (failed(foldIntoLayers(context)) ||
        failed(foldIntoLayers(std::move(sharedHeads))) ||
        failed(fuseArithmetic(context)) ||
        failed(fuseArithmetic(std::move(acrossExpand))) ||
        failed(fuseArithmetic(std::move(acrossCollapse))) ||
        failed(runRound(context, isWorthFusing)))
      return signalPassFailure();
    mergeDuplicates(getOperation());
  }
};
} // namespace
