//===- ApproximateDivisions.cpp - Divisions without branches --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/GPU/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::asp {
#define GEN_PASS_DEF_APPROXIMATEDIVISIONSPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

static Value divide(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  auto vector = dyn_cast<VectorType>(lhs.getType());
  if (!vector)
    return LLVM::CallIntrinsicOp::create(
               builder, lhs.getType(),
               builder.getStringAttr("llvm.nvvm.div.full"),
               ValueRange{lhs, rhs})
        .getResults();

  Value result = LLVM::PoisonOp::create(builder, vector);
  for (int64_t lane : llvm::seq(vector.getNumElements())) {
    Value position =
        LLVM::ConstantOp::create(builder, builder.getI64Type(), lane);
    Value dividend = LLVM::ExtractElementOp::create(builder, lhs, position);
    Value divisor = LLVM::ExtractElementOp::create(builder, rhs, position);
    result = LLVM::InsertElementOp::create(
        builder, result, divide(builder, dividend, divisor), position);
  }
  return result;
}

namespace {
struct ApproximateDivisionsPass
    : asp::impl::ApproximateDivisionsPassBase<ApproximateDivisionsPass> {
  void runOnOperation() override {
    getOperation()->walk([](LLVM::LLVMFuncOp function) {
      if (!function->removeAttr(kApproximateAttrName))
        return;
      function.walk([](LLVM::FDivOp op) {
        if (!getElementTypeOrSelf(op.getType()).isF32())
          return;
        ImplicitLocOpBuilder builder(op.getLoc(), op);
        IRRewriter(builder).replaceOp(
            op, divide(builder, op.getLhs(), op.getRhs()));
      });
    });
  }
};
} // namespace
