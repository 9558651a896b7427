//===- FoldQDQ.cpp - Folds quantisers into integer products ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "QDQ.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Dims.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::asp {
#define GEN_PASS_DEF_FOLDQDQPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

template <typename OpTy>
static SmallVector<OpTy> collect(ModuleOp module) {
  SmallVector<OpTy> ops;
  module.walk([&](OpTy op) { ops.push_back(op); });
  return ops;
}

static void foldConstantDequantizer(DequantizeOp op, ParamTables &symbols) {
  Grid grid = op.getGrid();
  ElementsAttr codes = getConstantTensor(op.getInput(), symbols);
  std::optional<GridValues> values = GridValues::get(grid, symbols);
  if (!codes || !values || op->use_empty() ||
      op.getType().getElementType().isF64())
    return;
  std::vector<float> numbers = readCodes(codes, grid.codeType);
  dequantize(numbers, getScaleLayout(grid.map, op.getType().getShape()),
             values->scales, values->zeroPoints);
  ParamOp param = getReshapedParam(op.getInput(), symbols);
  ElementsAttr reals = createFloatBlob(
      op.getType(), param ? param.getSymName() : "reals", numbers);

  IRRewriter rewriter(op);
  if (!param) {
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, cast<TypedAttr>(reals));
    return;
  }
  if (op.getType().getRank() != param.getTensorType().getRank())
    param.removeLayoutAttr();
  symbols.rewrite(param, reals);
  rewriter.replaceOpWithNewOp<ReadOp>(op, param);
}

/// Moves the only user of a quantised product into its epilogue.
static LogicalResult absorbUser(MaskedMatmulOp op, PatternRewriter &rewriter) {
  // Several feature loops are merged for a kernel, which extras would prevent.
  if (!op.isQuantized() || !op->hasOneUse() ||
      op.classifyLoops().features.size() > 1)
    return failure();
  auto quantize = dyn_cast<QuantizeOp>(*op->user_begin());
  if (quantize && !quantize.getGrid().isBlocked())
    return lowerQuantizationOp(rewriter, quantize);
  return fuseEpilogue(op, rewriter);
}

static void explain(DequantizeOp op) {
  if (op.getReason())
    return;
  Operation *user = *op->user_begin();
  if (user->hasTrait<OpTrait::IsTerminator>())
    op.setReason("it gives a floating-point result");
  else if (isa<QuantizeOp>(user))
    op.setReason("it is quantised again on another grid");
  else
    op.setReason(("'" + user->getName().getStringRef() +
                  "' computes with it in floating point")
                     .str());
}

namespace {
struct FoldQDQPass : asp::impl::FoldQDQPassBase<FoldQDQPass> {
  LogicalResult applyPatterns(RewritePatternSet patterns) {
    populateResolveDimsPatterns(patterns);
    return applyPatternsGreedily(
        getOperation(), std::move(patterns),
        GreedyRewriteConfig().setMaxIterations(GreedyRewriteConfig::kNoLimit));
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (collect<DequantizeOp>(module).empty() &&
        collect<QuantizeOp>(module).empty())
      return markAllAnalysesPreserved();

    foldConstantQuantizers(collect<QuantizeOp>(module));
    SymbolTableCollection symbols;
    RewritePatternSet neighbours(&getContext());
    populateQDQLayoutPatterns(neighbours, symbols);
    populateQDQPairPatterns(neighbours, symbols);
    if (failed(applyPatterns(std::move(neighbours))))
      return signalPassFailure();

    IRRewriter rewriter(&getContext());
    DominanceInfo dominance(module);
    eliminateCommonSubExpressions(rewriter, dominance, module);
    foldQDQProducts(module);
    ParamTables tables;
    for (DequantizeOp op : collect<DequantizeOp>(module))
      foldConstantDequantizer(op, tables);

    RewritePatternSet epilogues(&getContext());
    epilogues.add(absorbUser);
    populateExactConversionPatterns(epilogues);
    if (failed(applyPatterns(std::move(epilogues))))
      return signalPassFailure();
    eraseUnused(module, [](ParamOp param) { return !param.getIsMutable(); });
    module.walk(explain);
  }
};
} // namespace
