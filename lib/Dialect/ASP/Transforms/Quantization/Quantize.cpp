//===- Quantize.cpp - Post-training quantisation --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"
#include "sparse-opt/Compression/Observers.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Statistics.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/WeightGrids.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::asp {
#define GEN_PASS_DEF_INSERTOBSERVERSPASS
#define GEN_PASS_DEF_QUANTIZEPASS
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::ScaleLayout;

/// `auto` keeps one scale for a tensor while its rounding noise is at most this
/// share of the mean magnitude. For normally distributed data it is about 1.5%.
static constexpr double kMaxNoise = 0.04;

/// How many standard deviations the output of a norm is assumed to reach.
static constexpr float kNormReach = 3;

//===----------------------------------------------------------------------===//
// Configuration
//===----------------------------------------------------------------------===//

static LogicalResult refuseTrainingGraph(ModuleOp module,
                                         ArrayRef<Layer> layers) {
  auto refuse = [&] {
    return emitError(module.getLoc())
           << "cannot quantise a graph that is still in training: ";
  };
  for (Layer layer : layers)
    if (layer.weight.getIsMutable())
      return refuse() << "'" << layer.weight.getSymName() << "' is mutable";
  return failure(module
                     .walk([&](Operation *op) -> WalkResult {
                       if (isa<FakeQuantOp, OptimizerOpInterface>(op))
                         return refuse()
                                << "it has an '" << op->getName() << "'";
                       return success();
                     })
                     .wasInterrupted());
}

static FailureOr<SmallVector<Layer>> configure(ModuleOp module, StringRef type,
                                               ArrayRef<std::string> texts,
                                               SymbolTableCollection &symbols) {
  if (!llvm::is_contained({"int8", "int4", "fp8"}, type))
    return emitError(module.getLoc()) << "cannot quantise to '" << type
                                      << "'; the choices are int8, int4, fp8";
  Rule fallback = {ActivationObserver::Auto, WeightObserver::PerChannel};
  if (type == "int4")
    fallback = {ActivationObserver::None, WeightObserver::Grouped, 128};
  FailureOr<RuleSet> rules = RuleSet::parse(texts, fallback, module.getLoc());
  if (failed(rules) || failed(refuseTrainingGraph(module, {})))
    return failure();
  FailureOr<SmallVector<Layer>> layers = chooseLayers(module, *rules, symbols);
  if (failed(layers) || failed(refuseTrainingGraph(module, *layers)))
    return failure();
  return layers;
}

/// The dimension of a factor of `op` along which channels are summed.
static unsigned getChannelDim(MaskedMatmulOp op, AffineMap factor) {
  return *factor.getResultPosition(
      getAffineDimExpr(getChannelLoops(op).back(), op.getContext()));
}

namespace {
struct InsertObserversPass
    : asp::impl::InsertObserversPassBase<InsertObserversPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTableCollection symbols;
    FailureOr<SmallVector<Layer>> layers =
        configure(getOperation(), type, rules, symbols);
    if (failed(layers))
      return signalPassFailure();

    DenseMap<std::pair<Value, unsigned>, Value> observed;
    for (auto [weight, product, rule, sharesWeight] : *layers) {
      auto input = product.getInput();
      unsigned axis = getChannelDim(product, product.getInputMap());
      if (rule.activations == ActivationObserver::None ||
          input.getDefiningOp<ObserveOp>() ||
          input.getType().isDynamicDim(axis))
        continue;
      Value &shared = observed[{input, axis}];
      if (!shared) {
        OpBuilder builder(&getContext());
        builder.setInsertionPointAfterValue(input);
        shared = ObserveOp::create(builder, product.getLoc(), input, axis,
                                   /*statistics=*/DictionaryAttr());
      }
      product.getInputMutable().assign(shared);
    }
  }
};

//===----------------------------------------------------------------------===//
// Conversion
//===----------------------------------------------------------------------===//

/// Quantises an activation once for all the layers that read it alike.
class InputQuantizer {
public:
  InputQuantizer(MutableArrayRef<Layer> layers, Type codeType,
                 SymbolTableCollection &symbols);

  /// Returns what was done, for the report.
  std::string run(float smoothing);

private:
  std::vector<float> estimateChannelBounds();
  void chooseFactors(ArrayRef<float> channelBounds, float strength);
  void smooth();
  std::optional<float> chooseBound();

  MutableArrayRef<Layer> layers;
  SymbolTableCollection &symbols;
  MaskedMatmulOp product;
  ParamOp weight;
  ActivationObserver observer;
  Value input;
  ImplicitLocOpBuilder builder;
  Grid grid;
  std::optional<Statistics> statistics;
  /// What each channel has been divided by; empty without smoothing.
  std::vector<float> factors;
};
} // namespace

/// The weight of `layer` with zeros where its mask is clear.
static std::vector<float> getMaskedWeight(Layer layer,
                                          SymbolTableCollection &symbols) {
  std::vector<float> values = getFloats(layer.weight.getValue());
  Value mask = layer.product.getMask();
  if (ParamOp param = mask && !layer.sharesWeight
                          ? getFrozenParam(mask, symbols)
                          : ParamOp()) {
    SmallVector<char> storage;
    const char *kept = getBytes(param.getValue(), storage).data();
    for (float &value : values)
      value = *kept++ ? value : 0.0f;
  }
  return values;
}

static ScaleLayout getChannelLayout(MaskedMatmulOp op) {
  return ScaleLayout::perAxis(op.getWeight().getType().getShape(),
                              getChannelDim(op, op.getWeightMap()));
}

InputQuantizer::InputQuantizer(MutableArrayRef<Layer> layers, Type codeType,
                               SymbolTableCollection &symbols)
    : layers(layers), symbols(symbols), product(layers.front().product),
      weight(layers.front().weight), observer(layers.front().rule.activations),
      input(product.getInput()), builder(product.getLoc(), product),
      grid{codeType} {
  if (auto observation = input.getDefiningOp<ObserveOp>()) {
    statistics = Statistics::read(observation);
    input = observation.getInput();
  }
  builder.setInsertionPointAfterValue(input);
}

/// Outliers of a transformer mostly come from the scale and bias of a norm.
std::vector<float> InputQuantizer::estimateChannelBounds() {
  ArrayRef<int64_t> shape = product.getInput().getType().getShape();
  Value source = input;
  while (isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
      source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  auto norm = source.getDefiningOp<NormOp>();
  if (!norm || !norm.getScale() ||
      getChannelDim(product, product.getInputMap()) + 1 != shape.size())
    return {};
  ElementsAttr scale = getConstantTensor(norm.getScale(), symbols);
  if (!scale || scale.getNumElements() != shape.back())
    return {};

  std::vector<float> bounds = getFloats(scale), bias(bounds.size());
  if (norm.getBias())
    if (ElementsAttr value = getConstantTensor(norm.getBias(), symbols))
      bias = getFloats(value);
  for (auto [bound, offset] : llvm::zip_equal(bounds, bias)) {
    bound = kNormReach * std::abs(bound) + std::abs(offset);
    if (!std::isfinite(bound))
      return {};
  }
  return bounds;
}

static bool canSmooth(Layer layer) {
  MatmulLoops loops = layer.product.classifyLoops();
  return !layer.sharesWeight && loops.batch.empty() &&
         loops.reduction.size() == 1;
}

void InputQuantizer::chooseFactors(ArrayRef<float> channelBounds,
                                   float strength) {
  auto planned =
      weight->getAttrOfType<DenseF32ArrayAttr>(kSmoothingFactorsAttr);
  if (planned && planned.size() == std::ssize(channelBounds)) {
    factors = planned.asArrayRef();
  } else {
    sparse_opt::MagnitudeObserver weights;
    for (Layer layer : layers)
      weights.observe(getMaskedWeight(layer, symbols),
                      getChannelLayout(layer.product));
    factors = sparse_opt::getSmoothingFactors(channelBounds,
                                              weights.getMaxima(), strength);
  }
  // Bounds hold only under the factors that they were chosen with.
  for (Layer layer : layers)
    if (layer.weight->removeAttr(kSmoothingFactorsAttr) !=
        builder.getDenseF32ArrayAttr(factors))
      layer.weight->removeAttr(kWeightBoundsAttr);
}

void InputQuantizer::smooth() {
  // The weights undo the reciprocals exactly as the model's type holds them.
  auto type =
      RankedTensorType::get(std::ssize(factors), getElementTypeOrSelf(input));
  std::string name = (weight.getSymName() + kSmoothingSuffix).str();
  auto invert = [](std::vector<float> numbers) {
    for (float &number : numbers)
      number = 1 / number;
    return numbers;
  };
  ElementsAttr reciprocals = createFloatBlob(type, name, invert(factors));
  factors = invert(getFloats(reciprocals));
  for (Layer layer : layers) {
    std::vector<float> values = getFloats(layer.weight.getValue());
    dequantize(values, getChannelLayout(layer.product), factors,
               /*zeroPoints=*/std::vector<float>(factors.size()));
    layer.weight.setValueAttr(createFloatBlob(
        layer.weight.getTensorType(), layer.weight.getSymName(), values));
  }

  Access each = Access::getIdentity(input);
  Access channels = {
      ReadOp::create(builder, declareParam(weight, name, reciprocals, symbols)),
      each.map.getSubMap(getChannelDim(product, product.getInputMap()))};
  Value init = createEmptyLike(builder, input, type.getElementType());
  input = createGeneric(builder, {each, channels}, {init, each.map},
                        [&](ValueRange x) {
                          return arith::MulFOp::create(builder, x[0], x[1]);
                        })
              .tensor;
}

/// The one bound for the whole tensor, or nothing for scales at run time.
std::optional<float> InputQuantizer::chooseBound() {
  if (observer == ActivationObserver::Dynamic || !statistics)
    return std::nullopt;
  auto highest = static_cast<int>(grid.getHighestCode());
  float clip = std::numeric_limits<float>::max();
  if (observer == ActivationObserver::Percentile)
    clip = statistics->histogram.getPercentileBound();
  else if (observer == ActivationObserver::KL)
    clip = statistics->histogram.getKLBound(highest);
  else if (observer == ActivationObserver::MSE)
    clip = statistics->histogram.getMSEBound(highest);

  float bound = 0;
  double mean = 0;
  for (auto [channel, max] : llvm::enumerate(statistics->maxima)) {
    float factor = factors.empty() ? 1 : factors[channel];
    bound = std::max(bound, std::min(max, clip) / factor);
    mean += statistics->means[channel] / factor;
  }
  mean /= static_cast<double>(statistics->maxima.size());

  // The precision of floating-point codes does not depend on the scale.
  double noise =
      grid.codeType.isInteger() ? bound / highest / std::sqrt(12) : 0;
  if (observer == ActivationObserver::Auto && noise >= kMaxNoise * mean)
    return std::nullopt;
  return bound;
}

std::string InputQuantizer::run(float smoothing) {
  std::vector<float> channelBounds =
      statistics ? statistics->maxima : estimateChannelBounds();
  if (smoothing > 0 && !channelBounds.empty() && grid.codeType.isInteger() &&
      llvm::all_of(layers, canSmooth)) {
    chooseFactors(channelBounds, smoothing);
    smooth();
  }

  std::string report =
      factors.empty() ? "activations " : "smoothed activations ";
  if (std::optional<float> bound = chooseBound()) {
    grid.map = getWholeTensor(input);
    grid.scale =
        declareScales(builder, weight, weight.getSymName() + kInputScaleSuffix,
                      input, grid, *bound, symbols);
    report += "calibrated";
    if (observer != ActivationObserver::Auto)
      report += " by " + getName(observer).str();
  } else {
    grid.map = getUnsummedDims(product, product.getInputMutable());
    grid.scale = buildScales(builder, buildBounds(builder, input, grid.map),
                             grid, getElementTypeOrSelf(input));
    report += isConvolution(product) ? "per sample" : "per token";
    if (statistics && observer == ActivationObserver::Auto)
      report += ", as one scale is too coarse";
  }

  Value codes = QuantizeOp::create(builder, input, grid);
  Value rounded = builder.createOrFold<tensor::CastOp>(
      product.getInput().getType(), DequantizeOp::create(builder, codes, grid));
  for (Layer layer : layers)
    layer.product.getInputMutable().assign(rounded);
  return report;
}

static Type getWeightCodeType(StringRef type, Builder builder) {
  if (type == "fp8")
    return builder.getType<Float8E4M3FNType>();
  return type == "int4" ? builder.getI4Type() : builder.getI8Type();
}

/// The map from the weight of `layer` to its scales, and that in words.
static std::pair<AffineMap, std::string> getScaleMap(Layer layer) {
  auto [weight, product, rule, sharesWeight] = layer;
  if (rule.weights == WeightObserver::PerChannel)
    return {getUnsummedDims(product, product.getWeightMutable()),
            "weights per channel"};
  if (rule.weights == WeightObserver::AbsMax)
    return {getWholeTensor(product.getWeight()), "weights per tensor"};
  AffineMap each = Access::getIdentity(product.getWeight()).map;
  AffineExpr channel =
      each.getResult(getChannelDim(product, product.getWeightMap()));
  return {each.replace(channel, channel.floorDiv(rule.groupSize),
                       each.getNumDims(), /*numResultSyms=*/0),
          "weights in groups of " + std::to_string(rule.groupSize)};
}

FailureOr<WeightGrids> asp::planWeightGrids(ModuleOp module, StringRef type,
                                            ArrayRef<std::string> rules) {
  SymbolTableCollection symbols;
  FailureOr<SmallVector<Layer>> layers =
      configure(module, type, rules, symbols);
  if (failed(layers))
    return failure();
  WeightGrids grids;
  for (Layer layer : *layers)
    if (layer.rule.weights != WeightObserver::None)
      grids.insert({layer.weight,
                    {getScaleLayout(getScaleMap(layer).first,
                                    layer.weight.getTensorType().getShape()),
                     getCodeRange({getWeightCodeType(
                         type, Builder(module.getContext()))}),
                     type != "fp8" &&
                         layer.rule.activations != ActivationObserver::None &&
                         canSmooth(layer)}});
  return grids;
}

/// Quantises the weight that all of `layers` have, and says how. The new ops
/// join `quantizers`, to be evaluated together.
static std::string quantizeWeight(MutableArrayRef<Layer> layers, Type codeType,
                                  SmallVectorImpl<QuantizeOp> &quantizers,
                                  SymbolTableCollection &symbols) {
  auto [weight, product, rule, sharesWeight] = layers.front();
  Grid grid = {codeType};
  std::string report;
  std::tie(grid.map, report) = getScaleMap(layers.front());

  ImplicitLocOpBuilder builder(product.getLoc(), product);
  std::vector<float> bounds =
      getMaxima(getMaskedWeight(layers.front(), symbols),
                getScaleLayout(grid.map, weight.getTensorType().getShape()));
  auto planned = dyn_cast_if_present<DenseF32ArrayAttr>(
      weight->removeAttr(kWeightBoundsAttr));
  if (!weight->removeAttr(kSmoothingFactorsAttr) && planned &&
      planned.size() == std::ssize(bounds)) {
    bounds = planned.asArrayRef();
    report += " with error feedback";
  }
  Value scale = declareScales(builder, weight, weight.getSymName() + ".scale",
                              product.getWeight(), grid, bounds, symbols);
  for (Layer layer : layers) {
    builder.setInsertionPoint(layer.product);
    grid.scale = builder.clone(*scale.getDefiningOp())->getResult(0);
    quantizers.push_back(
        QuantizeOp::create(builder, layer.product.getWeight(), grid));
    layer.product.getWeightMutable().assign(
        DequantizeOp::create(builder, quantizers.back(), grid));
  }
  return report;
}

/// Checks what could go wrong, so that all layers at fault are named at once.
static LogicalResult verifyData(ModuleOp module, ArrayRef<Layer> layers) {
  auto isFinite = [](ArrayRef<float> numbers) {
    return llvm::all_of(numbers, [](float x) { return std::isfinite(x); });
  };
  SetVector<StringRef> unseen;
  for (auto [weight, product, rule, sharesWeight] : layers) {
    auto observation = product.getInput().getDefiningOp<ObserveOp>();
    std::optional<Statistics> statistics =
        observation ? Statistics::read(observation) : std::nullopt;
    if (!isFinite(getFloats(weight.getValue())))
      return emitError(weight.getLoc())
             << "cannot quantise '" << weight.getSymName()
             << "': it holds a NaN or an infinity";
    if (statistics && !isFinite(statistics->maxima))
      return emitError(weight.getLoc())
             << "cannot quantise '" << weight.getSymName()
             << "': calibration gave it a NaN or an infinity as input";
    bool canDoWithout = llvm::is_contained(
        {ActivationObserver::None, ActivationObserver::Dynamic},
        rule.activations);
    canDoWithout |=
        rule.activations == ActivationObserver::Auto && !observation;
    if (!statistics && !canDoWithout)
      unseen.insert(weight.getSymName());
  }
  if (unseen.empty())
    return success();
  return emitError(module.getLoc())
         << "these layers saw no calibration data: " << unseen.getArrayRef();
}

namespace {
struct QuantizePass : asp::impl::QuantizePassBase<QuantizePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (smoothing < 0 || smoothing > 1 || std::isnan(smoothing.getValue())) {
      emitError(module.getLoc(), "smoothing must be from 0 to 1");
      return signalPassFailure();
    }
    SymbolTableCollection symbols;
    FailureOr<SmallVector<Layer>> layers =
        configure(module, type, rules, symbols);
    if (failed(layers) || failed(verifyData(module, *layers)))
      return signalPassFailure();

    using InputKey = std::tuple<Value, AffineMap, unsigned, ActivationObserver>;
    llvm::MapVector<InputKey, SmallVector<Layer>> byInput;
    llvm::MapVector<ParamOp, SmallVector<Layer>> byWeight;
    for (Layer layer : *layers) {
      MaskedMatmulOp op = layer.product;
      if (layer.rule.activations != ActivationObserver::None)
        byInput[{op.getInput(), getUnsummedDims(op, op.getInputMutable()),
                 getChannelDim(op, op.getInputMap()), layer.rule.activations}]
            .push_back(layer);
      byWeight[layer.weight].push_back(layer);
    }

    Builder builder(&getContext());
    Type inputCodes = builder.getI8Type();
    if (type == "fp8")
      inputCodes = builder.getType<Float8E4M3FNType>();
    DenseMap<ParamOp, std::string> inputReports;
    for (auto &[key, readers] : byInput) {
      std::string report =
          InputQuantizer(readers, inputCodes, symbols).run(smoothing);
      for (Layer layer : readers)
        inputReports[layer.weight] = ", " + report;
    }
    SmallVector<QuantizeOp> quantizers;
    for (auto &[weight, users] : byWeight) {
      std::string report = "float weights";
      if (users.front().rule.weights != WeightObserver::None)

        report = type + " " +
                 quantizeWeight(users, getWeightCodeType(type, builder),
                                quantizers, symbols);
      weight.setQuantization(report + inputReports.lookup(weight));
    }
    foldConstantQuantizers(quantizers);
    module.walk([](ObserveOp op) { op.replaceAllUsesWith(op.getInput()); });
    eraseUnused(module, [](ParamOp) { return false; });
  }
};
} // namespace
