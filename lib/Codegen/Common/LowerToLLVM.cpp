//===- LowerToLLVM.cpp - From generated code to the LLVM dialect ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandFloat8.h"
#include "sparse-opt/Codegen/Common/Passes.h"

#include "sparse-opt/Codegen/Common/Approximations.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::asp {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "sparse-opt/Codegen/Common/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;

static LogicalResult expandErf(math::ErfOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  asp::CodeBuilder builder(op.getLoc(), rewriter);
  rewriter.replaceOp(op, emitErf(builder, op.getOperand()));
  return success();
}

namespace {
struct ExpandMathPass : asp::impl::ExpandMathPassBase<ExpandMathPass> {
  void runOnOperation() override {
    auto isTranscendental = [](StringRef name) {
      return name != math::RsqrtOp::getOperationName();
    };
    RewritePatternSet patterns(&getContext());
    patterns.add(expandErf, /*benefit=*/2);
    asp::populateFloat8ExpansionPatterns(patterns);
    populateMathAlgebraicSimplificationPatterns(patterns);
    populateMathF32ExpansionPatterns(patterns, isTranscendental);
    populateMathPolynomialApproximationPatterns(patterns, isTranscendental);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      return signalPassFailure();

    // Upstream approximates it only in f32, and LLVM has no intrinsic for it.
    getOperation()->walk([&](math::ErfOp op) {
      emitError(op.getLoc())
          << "cannot compile erf on " << getElementTypeOrSelf(op.getType());
      signalPassFailure();
      return WalkResult::interrupt();
    });
  }
};
} // namespace

void asp::buildLowerToLLVMPipeline(OpPassManager &pm) {
  pm.addPass(createExpandMathPass());
  pm.addPass(createCSEPass());
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
  pm.addPass(createUBToLLVMConversionPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
}
