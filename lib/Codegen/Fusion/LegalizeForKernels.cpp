//===- LegalizeForKernels.cpp - Forms that have kernels -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Dims.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::asp {
#define GEN_PASS_DEF_LEGALIZEFORKERNELSPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

static LogicalResult lowerMasking(ElementwiseMulOp op,
                                  PatternRewriter &rewriter) {
  return lowerToLinalg(rewriter, op);
}

/// Rewrites `op`, if it is a training op, into ops that have kernels.
static void expandTrainingOp(RewriterBase &rewriter, Operation *op,
                             bool hasSampledKernel) {
  if (auto sampled = dyn_cast<SampledMatmulOp>(op)) {
    if (hasSampledKernel &&
        succeeded(legalizeSampledProduct(rewriter, sampled)))
      return;
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<ElementwiseMulOp>(
        op, sampled.buildDenseProduct(rewriter), sampled.getMask());
    return;
  }
  if (!isa<ScatterAddOp>(op))
    (void)lowerTrainingOp(rewriter, op);
}

static LogicalResult decomposeSoftmax(linalg::SoftmaxOp op,
                                      PatternRewriter &rewriter) {
  if (!op.hasPureTensorSemantics())
    return failure();
  Location loc = op.getLoc();
  Type type = getElementTypeOrSelf(op.getInput());
  if (type.getIntOrFloatBitWidth() >= 32) {
    FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
    if (succeeded(results))
      rewriter.replaceOp(op, *results);
    return results;
  }

  // Sums are taken in at least f32.
  Value input =
      buildFloatCast(rewriter, loc, op.getInput(), rewriter.getF32Type());
  Value init = input.getDefiningOp<linalg::GenericOp>().getOutputs().front();
  auto wide = linalg::SoftmaxOp::create(rewriter, loc, init.getType(), input,
                                        init, op.getDimension());
  rewriter.replaceOpWithNewOp<tensor::CastOp>(
      op, op->getResult(0).getType(),
      buildFloatCast(rewriter, loc, wide->getResult(0), type));
  return success();
}

/// A payload uses a scalar input, such as that of a fill, directly.
static LogicalResult captureScalarInputs(linalg::GenericOp op,
                                         PatternRewriter &rewriter) {
  bool changed = false;
  for (OpOperand *input : op.getDpsInputOperands()) {
    if (!op.isScalar(input) || !op.payloadUsesValueFromOperand(input))
      continue;
    rewriter.replaceAllUsesWith(op.getMatchingBlockArgument(input),
                                input->get());
    changed = true;
  }
  return success(changed);
}

/// Whether only a kernel can compute the scalar `value`: the host can neither
/// read a tensor's elements nor call a maths library.
static bool needsKernel(Value value, DenseSet<Value> &visited) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<ShapedType>(value.getType()) || op->getNumRegions() != 0 ||
      !visited.insert(value).second)
    return false;
  return isa<tensor::ExtractOp>(op) ||
         isa<math::MathDialect>(op->getDialect()) ||
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return needsKernel(operand, visited);
         });
}

static LogicalResult sinkScalars(linalg::GenericOp op,
                                 PatternRewriter &rewriter) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op.getRegion(), captured);
  for (Value value : captured) {
    DenseSet<Value> visited;
    if (!needsKernel(value, visited))
      continue;
    auto result = cast<OpResult>(value);
    rewriter.setInsertionPointToStart(op.getBody());
    Operation *copy = rewriter.clone(*result.getOwner());
    rewriter.modifyOpInPlace(op, [&] {
      replaceAllUsesInRegionWith(
          value, copy->getResult(result.getResultNumber()), op.getRegion());
    });
    return success();
  }
  return failure();
}

/// Replaces a tensor constant by a parameter or, if it is a splat that fusion
/// can turn into a scalar, by a fill.
static void replaceConstant(RewriterBase &rewriter, arith::ConstantOp op,
                            SymbolTable &symbols) {
  auto value = dyn_cast<ElementsAttr>(op.getValue());
  if (!value || !isa<RankedTensorType>(op.getType()) ||
      !isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value) ||
      !value.getElementType().isIntOrIndexOrFloat())
    return;

  Location loc = op.getLoc();
  rewriter.setInsertionPoint(op);
  auto splat = dyn_cast<SplatElementsAttr>(value);
  if (splat && llvm::all_of(op->getUsers(), llvm::IsaPred<linalg::GenericOp>)) {
    Value scalar = arith::ConstantOp::create(rewriter, loc,
                                             splat.getSplatValue<TypedAttr>());
    Value init =
        tensor::EmptyOp::create(rewriter, loc, op.getType(), ValueRange());
    rewriter.replaceOp(
        op, buildParallel(rewriter, loc, {}, {}, init,
                          [&](OpBuilder &, ValueRange) { return scalar; }));
    return;
  }

  OpBuilder detached(op.getContext());
  auto param = ParamOp::create(detached, loc, "constant", value);
  symbols.insert(param, symbols.getOp()->getRegion(0).front().begin());
  rewriter.replaceOpWithNewOp<ReadOp>(op, param);
}

namespace {
struct LegalizeForKernelsPass
    : asp::impl::LegalizeForKernelsPassBase<LegalizeForKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    IRRewriter rewriter(&getContext());
    ParamTables symbols;

    module.walk(
        [&](Operation *op) { expandTrainingOp(rewriter, op, training); });
    module.walk(
        [&](Operation *op) { (void)lowerQuantizationOp(rewriter, op); });

    LegalizeForKernelsPassOptions kernels{int8,     fp8,           convolutions,
                                          training, tf32Attention, generic};
    SmallVector<Operation *> layers;
    module.walk([&](Operation *op) {
      if (isa<MaskedMatmulOp, AttentionOp>(op))
        layers.push_back(op);
    });
    for (Operation *op : layers) {
      auto product = dyn_cast<MaskedMatmulOp>(op);
      if (failed(product ? legalizeProduct(rewriter, product, kernels, symbols)
                         : legalizeAttention(rewriter, cast<AttentionOp>(op),
                                             kernels))) {
        op->emitOpError("has neither a kernel nor a reference lowering");
        return signalPassFailure();
      }
    }

    RewritePatternSet patterns(&getContext());
    patterns.add(captureScalarInputs)
        .add(decomposeSoftmax)
        .add(lowerMasking)
        .add(sinkScalars);
    populateTensorToGenericPatterns(patterns);
    linalg::populateElementwiseToLinalgConversionPatterns(patterns);
    linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
    linalg::populateLinalgNamedOpsGeneralizationPatterns(patterns);
    populateResolveDimsPatterns(patterns);
    tensor::populateFoldTensorEmptyPatterns(patterns);
    if (failed(applyPatternsGreedily(module, std::move(patterns),
                                     GreedyRewriteConfig().setMaxIterations(
                                         GreedyRewriteConfig::kNoLimit))))
      return signalPassFailure();

    // This comes last, because folding makes new constants.
    module.walk([&](arith::ConstantOp op) {
      replaceConstant(
          rewriter, op,
          symbols.getSymbolTable(SymbolTable::getNearestSymbolTable(op)));
    });
  }
};
} // namespace
