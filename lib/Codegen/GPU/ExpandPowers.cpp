//===- ExpandPowers.cpp - Powers without a maths library ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/CodeBuilder.h"
#include "sparse-opt/Codegen/GPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::asp {
#define GEN_PASS_DEF_EXPANDPOWERSPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Upstream's expansion gives NaN for every negative base and for 0 to the 0.
static Value emitPower(CodeBuilder &b, Value base, Value exponent) {
  auto constant = [&](double value) {
    return b.floatConstant(base.getType(), value);
  };
  auto equals = [&](Value lhs, Value rhs) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, lhs, rhs);
  };
  auto isWhole = [&](Value value) {
    return equals(math::FloorOp::create(b, value), value);
  };
  auto either = [&](Value lhs, Value rhs) -> Value {
    return arith::OrIOp::create(b, lhs, rhs);
  };
  auto select = [&](Value condition, Value ifTrue, Value ifFalse) -> Value {
    return arith::SelectOp::create(b, condition, ifTrue, ifFalse);
  };

  Value size = math::AbsFOp::create(b, base);
  Value logarithm =
      arith::MulFOp::create(b, exponent, math::LogOp::create(b, size));
  Value isOne =
      either(equals(exponent, constant(0)), equals(size, constant(1)));
  Value magnitude =
      select(isOne, constant(1), math::ExpOp::create(b, logarithm));

  Value isEven = isWhole(arith::MulFOp::create(b, exponent, constant(0.5)));
  Value wholePower =
      select(isEven, magnitude, math::CopySignOp::create(b, magnitude, base));
  Value hasRoots = either(equals(base, size), equals(size, constant(HUGE_VAL)));
  return select(isWhole(exponent), wholePower,
                select(hasRoots, magnitude, constant(NAN)));
}

template <typename OpTy>
static LogicalResult expandPower(OpTy op, PatternRewriter &rewriter) {
  Type element = getElementTypeOrSelf(op.getType());
  if (element.getIntOrFloatBitWidth() > 32)
    return failure();
  CodeBuilder b(op.getLoc(), rewriter);
  Value base = b.castFloat(op.getLhs(), b.getF32Type());
  Value exponent =
      isa<math::FPowIOp>(*op)
          ? arith::SIToFPOp::create(b, base.getType(), op.getRhs()).getResult()
          : b.castFloat(op.getRhs(), b.getF32Type());
  rewriter.replaceOp(op, b.castFloat(emitPower(b, base, exponent), element));
  return success();
}

namespace {
struct ExpandPowersPass : asp::impl::ExpandPowersPassBase<ExpandPowersPass> {
  void runOnOperation() override {
    // Small constant exponents become products and roots, which are better.
    RewritePatternSet patterns(&getContext());
    populateMathAlgebraicSimplificationPatterns(patterns);
    patterns.add(expandPower<math::PowFOp>, /*benefit=*/0);
    patterns.add(expandPower<math::FPowIOp>, /*benefit=*/0);

    SmallVector<Operation *> powers;
    getOperation()->walk([&](Operation *op) {
      if (isa<math::PowFOp, math::FPowIOp>(op))
        powers.push_back(op);
    });
    if (failed(applyOpPatternsGreedily(powers, std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
