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
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

namespace mlir::asp {
#define GEN_PASS_DEF_CONVERTKERNELSTOLLVMPASS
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

    // Folding the rest of the unrolled code would take most of the time.
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa<math::MathDialect>(op->getDialect()) ||
          isa<arith::ExtFOp, arith::TruncFOp>(op))
        ops.push_back(op);
    });
    auto config = GreedyRewriteConfig().setStrictness(
        GreedyRewriteStrictness::ExistingAndNewOps);
    if (failed(applyOpPatternsGreedily(ops, std::move(patterns), config)))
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

struct ConvertKernelsToLLVMPass
    : asp::impl::ConvertKernelsToLLVMPassBase<ConvertKernelsToLLVMPass> {
  LogicalResult convert(const ConversionTarget &target,
                        RewritePatternSet patterns) {
    ConversionConfig config;
    config.allowPatternRollback = false;
    return applyPartialConversion(getOperation(), target, std::move(patterns),
                                  config);
  }

  LogicalResult convertLoops() {
    ConversionTarget target(getContext());
    target.addIllegalDialect<scf::SCFDialect>();
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    return convert(target, std::move(patterns));
  }

  LogicalResult convertOps() {
    LLVMTypeConverter converter(&getContext());
    RewritePatternSet patterns(&getContext());
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    populateMathToLLVMConversionPatterns(converter, patterns);
    ub::populateUBToLLVMConversionPatterns(converter, patterns);
    return convert(LLVMConversionTarget(getContext()), std::move(patterns));
  }

  void runOnOperation() override {
    if (failed(convertLoops()) || failed(convertOps()))
      return signalPassFailure();
    SmallVector<UnrealizedConversionCastOp> casts;
    getOperation()->walk(
        [&](UnrealizedConversionCastOp op) { casts.push_back(op); });
    reconcileUnrealizedCasts(casts);
  }
};
} // namespace

void asp::buildLowerToLLVMPipeline(OpPassManager &pm) {
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createConvertKernelsToLLVMPass());
}
