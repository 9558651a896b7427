//===- LowerToLLVM.cpp - From generated code to the LLVM dialect ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandFloat8.h"
#include "sparse-opt/Codegen/Common/CodeBuilder.h"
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

#include <numbers>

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

/// Upstream's sine and cosine reduce their argument in `f32`, which loses the
/// last digits of the large angles that rotary position embeddings reach.
static void reduceAngle(Operation *op) {
  Value angle = op->getOperand(0);
  if (!getElementTypeOrSelf(angle).isF32())
    return;
  asp::CodeBuilder b(op->getLoc(), op);
  Value wide = b.castFloat(angle, b.getF64Type());
  auto scale = [&](Value value, double factor) -> Value {
    return arith::MulFOp::create(b, value,
                                 b.floatConstant(wide.getType(), factor));
  };
  constexpr double kTurn = 2 * std::numbers::pi;
  Value turns = math::RoundEvenOp::create(b, scale(wide, 1 / kTurn));
  op->setOperand(
      0, b.castFloat(arith::SubFOp::create(b, wide, scale(turns, kTurn)),
                     b.getF32Type()));
}

namespace {
struct ExpandMathPass : asp::impl::ExpandMathPassBase<ExpandMathPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (isa<math::SinOp, math::CosOp>(op))
        reduceAngle(op);
    });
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
