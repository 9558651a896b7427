//===- Layers.cpp - What the quantising passes share ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

AffineMap asp::getWholeTensor(Value tensor) {
  return Access::getIdentity(tensor).map.getSubMap({});
}

AffineMap asp::getUnsummedDims(MaskedMatmulOp op, OpOperand &operand) {
  SmallVector<unsigned> dims;
  for (auto [dim, index] :
       llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
    if (op.getResultMap().getResultPosition(index))
      dims.push_back(dim);
  return Access::getIdentity(operand.get()).map.getSubMap(dims);
}

static std::optional<std::string> findReasonToSkip(Weight &weight, Rule rule) {
  RankedTensorType type = weight.param.getTensorType();
  if (rule.isNone())
    return "a rule leaves it out";
  if (weight.otherUser)
    return llvm::formatv("it is tied to another use, by '{0}'",
                         weight.otherUser->getName());
  if (!isa<Float16Type, BFloat16Type, Float32Type>(type.getElementType()))
    return llvm::formatv("its element type is {0}", type.getElementType());
  if (type.getEncoding() || type.getNumElements() == 0)
    return "it is packed or empty";

  auto getFeatureDims = [](MaskedMatmulOp op) {
    return getUnsummedDims(op, op.getWeightMutable());
  };
  for (MaskedMatmulOp op : weight.products) {
    if (getFeatureDims(op) != getFeatureDims(weight.products.front()))
      return "its products sum over different dimensions";
    if (isDepthwise(op) || getChannelLoops(op).empty())
      return "it has too little to sum for an integer kernel";
    if (rule.weights == WeightObserver::Grouped &&
        op.classifyLoops().reduction.size() != 1)
      return "groups need a sum along one dimension";
  }
  return std::nullopt;
}

FailureOr<SmallVector<Layer>>
asp::chooseLayers(ModuleOp module, RuleSet &rules,
                  SymbolTableCollection &symbols) {
  SmallVector<Layer> layers;
  SmallVector<Weight> weights = collectWeights(module, symbols);
  for (Weight &weight : weights) {
    ParamOp param = weight.param;
    if (weight.products.empty() || isa<WeightEncodingAttr>(param.getValue()) ||
        weight.products.front().isQuantized()) {
      if (!param.getQuantization() &&
          param.getTensorType().getElementTypeBitWidth() > 8)
        param.setQuantization("none: it is transformed or already quantised");
      continue;
    }

    SmallVector<Layer> own;
    for (MaskedMatmulOp product : weight.products) {
      FailureOr<Rule> rule = rules.resolve(param, product);
      if (failed(rule))
        return failure();
      Rule shared = own.empty() ? *rule : own.front().rule;
      shared.activations = rule->activations;
      own.push_back({param, product, shared, weight.products.size() > 1});
    }
    if (auto reason = findReasonToSkip(weight, own.front().rule))
      param.setQuantization("none: " + *reason);
    else
      layers.append(own);
  }
  if (failed(rules.verifyNamesMatched(module.getLoc())))
    return failure();
  if (!layers.empty())
    return layers;
  return reportNothingToQuantize(module, weights);
}

LogicalResult asp::reportNothingToQuantize(ModuleOp module,
                                           MutableArrayRef<Weight> weights) {
  InFlightDiagnostic error =
      emitError(module.getLoc(), "no weight can be quantised");
  if (weights.empty())
    error << ": no 'asp.masked_matmul' takes its weight from a parameter";
  for (Weight &weight : weights)
    error.attachNote(weight.param.getLoc())
        << "'" << weight.param.getSymName() << "' has the quantisation "
        << weight.param.getQuantization().value_or("of the source model");
  return error;
}

Value asp::buildBounds(ImplicitLocOpBuilder &builder, Value tensor,
                       AffineMap map) {
  Access input = Access::getIdentity(tensor);
  Type type = builder.getF32Type();
  return createGeneric(
             builder, input,
             createFilled(builder, createEmpty(builder, input, map, type), 0),
             [&](ValueRange elements) {
               return Scalar(builder, elements[0])
                   .to(type)
                   .apply<math::AbsFOp>()
                   .apply<arith::MaximumFOp>(elements[1]);
             })
      .tensor;
}

/// The least scale that `type` holds, and `f32` computes with at full speed.
static float getLeastScale(Type type) {
  return std::max(
      APFloat::getSmallest(cast<FloatType>(type).getFloatSemantics())
          .convertToFloat(),
      std::numeric_limits<float>::min());
}

Value asp::buildScales(ImplicitLocOpBuilder &builder, Value bounds,
                       const Grid &grid, Type type) {
  Access input = Access::getIdentity(bounds);
  return createMap(builder, input, input.map, type,
                   [&](ArrayRef<Scalar> x) {
                     return (x[0] / x[0].constant(grid.getHighestCode()))
                         .max(getLeastScale(type));
                   })
      .tensor;
}

Value asp::declareScales(ImplicitLocOpBuilder &builder, ParamOp neighbour,
                         const Twine &name, Value tensor, const Grid &grid,
                         ArrayRef<float> bounds,
                         SymbolTableCollection &symbols) {
  auto type = cast<RankedTensorType>(tensor.getType());
  auto shape =
      llvm::map_to_vector(grid.map.getResults(), [&](AffineExpr index) {
        auto [dim, blockSize] = Grid::getBlocks(index);
        return llvm::divideCeilSigned(type.getDimSize(dim), blockSize);
      });
  auto scales = llvm::map_to_vector(bounds, [&](float bound) {
    return std::max(getScale(bound, getCodeRange(grid)),
                    getLeastScale(type.getElementType()));
  });
  ElementsAttr value = createFloatBlob(type.clone(shape), name.str(), scales);
  return ReadOp::create(builder, declareParam(neighbour, name, value, symbols));
}
