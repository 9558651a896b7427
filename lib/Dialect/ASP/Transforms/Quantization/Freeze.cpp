//===- Freeze.cpp - From simulated to real quantisation -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"
#include "sparse-opt/Compression/Observers.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"

namespace mlir::asp {
#define GEN_PASS_DEF_FREEZEQUANTPASS
#define GEN_PASS_DEF_HOLDSCALESPASS
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Erases the updates of scales under `root`.
static void stopTracking(Operation *root, SymbolTableCollection &symbols) {
  root->walk([&](AssignOp op) {
    if (symbols.lookupNearestSymbolFrom(op, op.getParamAttr())
            ->hasAttr(kScaleStateAttr))
      op.erase();
  });
}

namespace {
struct HoldScalesPass : asp::impl::HoldScalesPassBase<HoldScalesPass> {
  using Base::Base;

  void runOnOperation() override {
    Operation *function = getOperation().lookupSymbol(entry);
    if (!function) {
      emitError(getOperation().getLoc())
          << "there is no entry point '" << entry << "'";
      return signalPassFailure();
    }
    SymbolTableCollection symbols;
    stopTracking(function, symbols);
    function->walk([](FakeQuantOp op) {
      OpBuilder builder(op);
      if (FlatSymbolRefAttr name = op.getStoredScaleAttr())
        op.getScaleMutable().assign(ReadOp::create(
            builder, op.getLoc(), op.getScale().getType(), name));
    });
    eraseUnused(function, [](ParamOp) { return false; });
  }
};

struct FreezeQuantPass : asp::impl::FreezeQuantPassBase<FreezeQuantPass> {
  void runOnOperation() override;

private:
  FailureOr<ParamOp> freezeStoredScale(Operation *op, FlatSymbolRefAttr name,
                                       SymbolTableCollection &symbols);
  LogicalResult freeze(FakeQuantOp op, SymbolTableCollection &symbols);

  /// The parameters that the module still changes.
  DenseSet<StringRef> assigned;
};
} // namespace

FailureOr<ParamOp>
FreezeQuantPass::freezeStoredScale(Operation *op, FlatSymbolRefAttr name,
                                   SymbolTableCollection &symbols) {
  auto param = symbols.lookupNearestSymbolFrom<ParamOp>(op, name);
  if (!param || assigned.contains(name.getValue()) ||
      !param.getTensorType().getElementType().isFloat() ||
      param.getTensorType().getRank() != 0)
    return op->emitOpError() << "cannot take a scale from " << name;
  if (!GridValues{getFloats(param.getValue())}.hasPositiveScales())
    return emitError(op->getLoc())
           << "'" << name.getValue()
           << "' has seen no data, or data that is not finite";
  param.setIsMutable(false);
  return param;
}

LogicalResult FreezeQuantPass::freeze(FakeQuantOp op,
                                      SymbolTableCollection &symbols) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Grid grid = op.getGrid();
  if (FlatSymbolRefAttr name = op.getStoredScaleAttr()) {
    FailureOr<ParamOp> scale = freezeStoredScale(op, name, symbols);
    if (failed(scale))
      return failure();
    grid.scale = ReadOp::create(builder, *scale);
  } else if (auto read = op.getInput().getDefiningOp<ReadOp>()) {
    auto weight =
        symbols.lookupNearestSymbolFrom<ParamOp>(op, read.getParamAttr());
    if (assigned.contains(weight.getSymName()))
      return emitError(weight.getLoc())
             << "cannot freeze '" << weight.getSymName()
             << "': the module still trains it";
    weight.setIsMutable(false);

    std::optional<GridValues> given = GridValues::get(grid, symbols);
    if (!given || !given->hasPositiveScales()) {
      std::vector<float> bounds =
          getMaxima(getFloats(weight.getValue()),
                    getScaleLayout(grid.map, op.getType().getShape()));
      if (llvm::is_contained(bounds, std::numeric_limits<float>::infinity()))
        return emitError(weight.getLoc())
               << "cannot freeze '" << weight.getSymName()
               << "': it holds a NaN or an infinity";
      grid.scale =
          declareScales(builder, weight, weight.getSymName() + ".scale", read,
                        grid, bounds, symbols);
    }
  }
  auto codes = QuantizeOp::create(builder, op.getInput(), grid);
  op.replaceAllUsesWith(DequantizeOp::create(builder, codes, grid).getResult());
  op.erase();
  return success();
}

void FreezeQuantPass::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTableCollection symbols;
  assigned.clear();
  stopTracking(module, symbols);
  module.walk([&](AssignOp op) { assigned.insert(op.getParam()); });

  // Carrying on after a failure names every layer at fault.
  bool hasFailed = false;
  module.walk(
      [&](FakeQuantOp op) { hasFailed |= failed(freeze(op, symbols)); });
  module.walk([&](MaskedMatmulOp op) {
    auto name = op->getAttrOfType<FlatSymbolRefAttr>(kOutputScaleAttr);
    if (!name)
      return;
    FailureOr<ParamOp> scale = freezeStoredScale(op, name, symbols);
    hasFailed |= failed(scale);
    if (succeeded(scale))
      op->setAttr(kOutputScaleAttr, Builder(op).getF32FloatAttr(
                                        getFloats(scale->getValue()).front()));
  });
  if (hasFailed)
    return signalPassFailure();

  eraseUnused(module,
              [](ParamOp param) { return param->hasAttr(kScaleStateAttr); });
  SmallVector<QuantizeOp> quantizers;
  module.walk([&](QuantizeOp op) { quantizers.push_back(op); });
  foldConstantQuantizers(quantizers);
}
