//===- FakeQuant.cpp - Quantisation during training -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"

namespace mlir::asp {
#define GEN_PASS_DEF_INSERTFAKEQUANTPASS
#define GEN_PASS_DEF_RECORDOUTPUTSCALESPASS
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Builds the state that follows the range of one tensor from call to call.
class ScaleTracker {
public:
  /// The state is named after `weight` and the tensor's `role` in its layer.
  ScaleTracker(ImplicitLocOpBuilder &builder, ParamOp weight, StringRef role,
               SymbolTableCollection &symbols)
      : builder(builder), weight(weight), role(role), symbols(symbols) {}

  /// These take the current bound, and give the one to use.
  Value average(Value bound, double momentum);
  Value takeRange(Value bound, int64_t window);

  /// Keeps `scale` for when the model is frozen.
  FlatSymbolRefAttr store(Value scale) {
    ParamOp param = declare("scale", cast<RankedTensorType>(scale.getType()));
    assign(param, scale);
    return FlatSymbolRefAttr::get(param);
  }

private:
  ParamOp declare(StringRef name, RankedTensorType type) {
    ParamOp param =
        declareParam(weight, weight.getSymName() + "." + role + "." + name,
                     cast<ElementsAttr>(builder.getZeroAttr(type)), symbols);
    param.setIsMutable(true);
    param->setAttr(kScaleStateAttr, builder.getUnitAttr());
    return param;
  }
  Access read(ParamOp param) {
    return Access::getIdentity(ReadOp::create(builder, param));
  }
  void assign(ParamOp param, Value value) {
    AssignOp::create(builder, param.getSymName(), value);
  }

  ImplicitLocOpBuilder &builder;
  ParamOp weight;
  StringRef role;
  SymbolTableCollection &symbols;
};
} // namespace

Value ScaleTracker::average(Value bound, double momentum) {
  Access current = Access::getIdentity(bound);
  auto compute = [&](ArrayRef<Access> inputs, Formula formula) {
    return createMap(builder, inputs, current.map, builder.getF32Type(),
                     formula);
  };
  ParamOp sumParam = declare("sum", current.getType());
  ParamOp countParam = declare("count", current.getType());
  Access sum = compute({read(sumParam), current}, [&](ArrayRef<Scalar> x) {
    return x[0] * momentum + x[1];
  });
  Access count = compute(read(countParam), [&](ArrayRef<Scalar> x) {
    return x[0] * momentum + 1.0;
  });
  assign(sumParam, sum.tensor);
  assign(countParam, count.tensor);
  return compute({sum, count}, [](ArrayRef<Scalar> x) { return x[0] / x[1]; })
      .tensor;
}

Value ScaleTracker::takeRange(Value bound, int64_t window) {
  Type f32 = builder.getF32Type(), i64 = builder.getI64Type();
  ParamOp ringParam = declare("ring", RankedTensorType::get(window, f32));
  ParamOp slotParam = declare("slot", RankedTensorType::get({}, i64));
  auto constant = [&](int64_t number) {
    return arith::ConstantIntOp::create(builder, i64, number);
  };

  Access slot = read(slotParam), ring = read(ringParam);
  slot = createGeneric(
      builder, slot, createEmpty(builder, slot, slot.map, i64),
      [&](ValueRange x) {
        Value next = arith::AddIOp::create(builder, x[0], constant(1));
        return arith::RemUIOp::create(builder, next, constant(window));
      });
  AffineMap whole = getWholeTensor(ring.tensor);
  ring = createGeneric(
      builder, {ring, {slot.tensor, whole}, {bound, whole}},
      createEmpty(builder, ring, ring.map, f32), [&](ValueRange x) {
        Value position = arith::IndexCastOp::create(
            builder, i64, linalg::IndexOp::create(builder, 0));
        Value isOldest = arith::CmpIOp::create(
            builder, arith::CmpIPredicate::eq, position, x[1]);
        return arith::SelectOp::create(builder, isOldest, x[2], x[0]);
      });
  assign(slotParam, slot.tensor);
  assign(ringParam, ring.tensor);
  return buildBounds(builder, ring.tensor, whole);
}

static LogicalResult verifyMomentum(ModuleOp module, double momentum) {
  if (momentum >= 0 && momentum < 1)
    return success();
  return emitError(module.getLoc(), "momentum must be at least 0 and below 1");
}

namespace {
struct InsertFakeQuantPass
    : asp::impl::InsertFakeQuantPassBase<InsertFakeQuantPass> {
  using Base::Base;

  LogicalResult verifyOptions() {
    auto refuse = [&] { return emitError(getOperation().getLoc()); };
    if (!llvm::is_contained({"abs_max", "moving_average", "range"},
                            StringRef(activations)))
      return refuse() << "activations cannot be '" << activations
                      << "'; the choices are abs_max, moving_average, range";
    if (weights != "abs_max" && weights != "per_channel")
      return refuse() << "weights cannot be '" << weights
                      << "'; the choices are abs_max, per_channel";
    for (unsigned bits : {activationBits.getValue(), weightBits.getValue()})
      if (bits < 2 || bits > 8)
        return refuse() << "a code has 2 to 8 bits, but got " << bits;
    if (window == 0)
      return refuse() << "the window cannot be empty";
    return verifyMomentum(getOperation(), momentum);
  }

  Value simulate(Layer layer, OpOperand &operand,
                 SymbolTableCollection &symbols) {
    bool isWeight = &operand == &layer.product.getWeightMutable();
    StringRef kind = isWeight ? weights : activations;
    Value tensor = operand.get();
    ImplicitLocOpBuilder builder(layer.product.getLoc(), &getContext());
    builder.setInsertionPointAfterValue(tensor);

    Grid grid = {
        builder.getIntegerType(isWeight ? weightBits : activationBits)};
    grid.narrow = true;
    grid.map = kind == "per_channel" ? getUnsummedDims(layer.product, operand)
                                     : getWholeTensor(tensor);
    Value bounds = buildBounds(builder, tensor, grid.map);
    ScaleTracker tracker(builder, layer.weight, "input", symbols);
    bool hasState = kind == "moving_average" || kind == "range";
    if (hasState)
      bounds = kind == "range" ? tracker.takeRange(bounds, window)
                               : tracker.average(bounds, momentum);
    grid.scale =
        buildScales(builder, bounds, grid, getElementTypeOrSelf(tensor));
    auto op = FakeQuantOp::create(builder, tensor, grid);
    if (hasState)
      op.setStoredScaleAttr(tracker.store(grid.scale));
    return op;
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(verifyOptions()))
      return signalPassFailure();
    FailureOr<RuleSet> rules = RuleSet::parse(
        llvm::map_to_vector(
            exclude, [](const std::string &glob) { return glob + "=none"; }),
        {ActivationObserver::AbsMax, WeightObserver::AbsMax}, module.getLoc());
    if (failed(rules))
      return signalPassFailure();
    SymbolTableCollection symbols;
    FailureOr<SmallVector<Layer>> layers =
        chooseLayers(module, *rules, symbols);
    if (failed(layers))
      return signalPassFailure();

    DenseMap<Value, Value> simulated;
    for (Layer layer : *layers) {
      for (OpOperand *operand : {&layer.product.getInputMutable(),
                                 &layer.product.getWeightMutable()}) {
        Value &shared = simulated[operand->get()];
        if (!shared)
          shared = simulate(layer, *operand, symbols);
        operand->set(shared);
      }
      layer.weight.setQuantization(
          "int" + std::to_string(weightBits) + " weights per " +
          (weights == "abs_max" ? "tensor" : "channel") +
          ", activations trained by " + activations);
    }
  }
};

struct RecordOutputScalesPass
    : asp::impl::RecordOutputScalesPassBase<RecordOutputScalesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyMomentum(getOperation(), momentum)))
      return signalPassFailure();
    SymbolTableCollection symbols;
    getOperation().walk([&](MaskedMatmulOp op) {
      auto read = getWeightOrigin(op.getWeight()).getDefiningOp<ReadOp>();
      if (!read || !op.getType().getElementType().isFloat() ||
          op->hasAttr(kOutputScaleAttr))
        return;
      ImplicitLocOpBuilder builder(op.getLoc(), op->getNextNode());
      ScaleTracker tracker(
          builder,
          symbols.lookupNearestSymbolFrom<ParamOp>(op, read.getParamAttr()),
          "output", symbols);
      Value bound = tracker.average(
          buildBounds(builder, op, getWholeTensor(op)), momentum);
      op->setAttr(kOutputScaleAttr, tracker.store(buildScales(
                                        builder, bound, {builder.getI8Type()},
                                        builder.getF32Type())));
    });
  }
};
} // namespace
