//===- Prune.cpp - Prunes weights to an N:M pattern -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedWeights.h"
#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/BlobCollector.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::asp {
#define GEN_PASS_DEF_PRUNEPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// How a weight is pruned.
struct Recipe {
  StringRef name;
  const PruningMethod *method;
  PatternAttr pattern;
};

struct PrunePass : asp::impl::PrunePassBase<PrunePass> {
  using Base::Base;
  PrunePass(const PrunePassOptions &options, PruningRegistry registry)
      : Base(options), registry(std::move(registry)) {}
  void runOnOperation() override;

private:
  FailureOr<Recipe> getRecipe(StringRef name);
  LogicalResult addLayerWeights(SmallVectorImpl<Weight> &weights,
                                SymbolTableCollection &symbols);
  LogicalResult prune(Weight &weight, const Recipe &recipe, SymbolTable &table,
                      bool needsMask);
  /// Starts an error that does not print the whole module.
  InFlightDiagnostic emitError() {
    return mlir::emitError(getOperation().getLoc());
  }

  PruningRegistry registry;
  /// The recipe for products, and those of the other layers that have their
  /// own.
  Recipe common;
  DenseMap<ParamOp, Recipe> special;
};
} // namespace

std::unique_ptr<Pass> asp::createPrunePass(const PrunePassOptions &options,
                                           PruningRegistry registry) {
  return std::make_unique<::PrunePass>(options, std::move(registry));
}

FailureOr<Recipe> PrunePass::getRecipe(StringRef name) {
  Location loc = getOperation().getLoc();
  const PruningMethod *found = registry.getMethod(name, loc);
  PatternAttr target =
      found ? parseGroupedPattern(loc, pattern, found->isTransposable)
            : nullptr;
  if (!target)
    return failure();
  if (found->isTransposable &&
      target.getGroupSize() > sparse_opt::kMaxBlockSize)
    return emitError() << name << " needs groups of at most "
                       << sparse_opt::kMaxBlockSize << ", but got "
                       << target.getGroupSize();
  return Recipe{name, found, target};
}

/// Adds the weights of registered layers that no product multiplies by.
LogicalResult PrunePass::addLayerWeights(SmallVectorImpl<Weight> &weights,
                                         SymbolTableCollection &symbols) {
  llvm::MapVector<ParamOp, SmallVector<OpOperand *>> uses;
  getOperation().walk([&](ReadOp read) {
    auto param =
        symbols.lookupNearestSymbolFrom<ParamOp>(read, read.getParamAttr());
    llvm::append_range(uses[param], llvm::make_pointer_range(read->getUses()));
  });
  for (Weight &weight : weights)
    uses[weight.param].clear();

  special.clear();
  for (auto &[param, operands] : uses) {
    Weight weight = {param};
    const PrunableLayer *owner = nullptr;
    for (OpOperand *use : operands) {
      const PrunableLayer *layer = registry.getLayer(use->getOwner());
      std::optional<WeightAxes> axes =
          layer ? layer->getWeightAxes(*use) : std::nullopt;
      if (axes && !owner)
        std::tie(owner, weight.axes) = std::pair(layer, axes);
      else if (!axes || axes != weight.axes)
        weight.otherUser = use->getOwner();
    }
    if (!owner)
      continue;
    size_t rank = param.getTensorType().getRank();
    if (weight.axes->group >= rank ||
        weight.axes->feature.value_or(0) >= rank ||
        weight.axes->feature == weight.axes->group)
      return emitError() << "a registered layer gives '" << param.getSymName()
                         << "' axes that it does not have";
    FailureOr<Recipe> recipe =
        owner->method.empty() ? common : getRecipe(owner->method);
    if (failed(recipe))
      return failure();
    special[param] = *recipe;
    weights.push_back(weight);
  }
  return success();
}

/// Whether every product applies the mask parameter of `weight`.
static bool usesOwnMask(Weight &weight) {
  std::string name = weight.param.getMaskName();
  return llvm::all_of(weight.products, [&](MaskedMatmulOp op) {
    auto read = op.getMask() ? op.getMask().getDefiningOp<ReadOp>() : nullptr;
    return read && read.getParam() == name;
  });
}

static std::optional<std::string>
findReasonToSkip(Weight &weight, PatternAttr pattern,
                 const ParamMatches &exclusions, bool tied) {
  if (auto entry = exclusions.find(weight.param); entry != exclusions.end())
    return llvm::formatv("it is excluded by '{0}'", entry->second);
  if (weight.param->hasAttr(kExcludeAttr))
    return llvm::formatv("it has the attribute '{0}'", kExcludeAttr);
  if (auto obstacle = weight.findObstacle(pattern.getGroupSize()))
    return obstacle;
  if (isa<WeightEncodingAttr>(weight.param.getValue()) ||
      weight.param.getTensorType().getElementTypeBitWidth() <= CHAR_BIT)
    return "it is already quantised";
  if (weight.otherUser && !tied && !isa<OptimizerOpInterface>(weight.otherUser))
    return llvm::formatv("it is tied to another use, by '{0}'",
                         weight.otherUser->getName());
  if (!usesOwnMask(weight) &&
      llvm::any_of(weight.products,
                   [](MaskedMatmulOp op) { return !!op.getMask(); }))
    return "a product already applies another mask to it";
  return std::nullopt;
}

FailureOr<SmallVector<Weight>>
asp::findPrunableWeights(ModuleOp module, PatternAttr pattern,
                         ArrayRef<std::string> exclude) {
  FailureOr<ParamMatches> exclusions =
      matchParams(module, exclude, "the exclusion");
  if (failed(exclusions))
    return failure();
  SymbolTableCollection symbols;
  SmallVector<Weight> weights = collectWeights(module, symbols);
  llvm::erase_if(weights, [&](Weight &weight) {
    return findReasonToSkip(weight, pattern, *exclusions, /*tied=*/false)
        .has_value();
  });
  return weights;
}

/// Checks what could make `prune` go wrong, so that a failure changes nothing.
static LogicalResult verifyPrunable(Weight &weight, SymbolTable &table) {
  ParamOp param = weight.param;
  SmallVector<char> storage;
  if (!weight.getView(getBytes(param.getValue(), storage)).isFinite())
    return emitError(param.getLoc()) << "cannot prune '" << param.getSymName()
                                     << "': it holds a NaN or an infinity";
  if (table.lookup(param.getMaskName()) && !usesOwnMask(weight))
    return emitError(param.getLoc())
           << "cannot prune '" << param.getSymName() << "': '"
           << param.getMaskName() << "' exists, but is not its products' mask";
  return success();
}

/// Sets the entries of `weight` that `mask` drops to +0.0.
static void applyMask(Weight &weight, ElementsAttr mask) {
  ParamOp param = weight.param;
  SmallVector<char> valueStorage, maskStorage;
  ArrayRef<char> bits = getBytes(mask, maskStorage);
  param.setValueAttr(createBlob(
      param.getTensorType(), param.getSymName(),
      [&](MutableArrayRef<char> bytes) {
        weight.getView(getBytes(param.getValue(), valueStorage))
            .applyMask(
                {reinterpret_cast<const uint8_t *>(bits.data()), bits.size()},
                std::as_writable_bytes(std::span(bytes.data(), bytes.size())));
      }));
}

LogicalResult PrunePass::prune(Weight &weight, const Recipe &recipe,
                               SymbolTable &table, bool needsMask) {
  ParamOp param = weight.param;
  // What an earlier mask has dropped must not compete.
  auto maskParam = table.lookup<ParamOp>(param.getMaskName());
  if (maskParam)
    applyMask(weight, maskParam.getValue());

  // A weight that was pruned elsewhere, as by calibration, just gets its mask.
  StringRef methodName = param.getPatternAttr() == recipe.pattern
                             ? param.getMethod().value_or(recipe.name)
                             : recipe.name;
  ElementsAttr mask = createBlob(
      getMaskType(param.getType()), param.getMaskName(),
      [&](MutableArrayRef<char> bits) {
        SmallVector<char> storage;
        recipe.method->computeMask(
            weight.getView(getBytes(param.getValue(), storage)),
            {recipe.pattern.getKept(), recipe.pattern.getGroupSize()},
            {reinterpret_cast<uint8_t *>(bits.data()), bits.size()});
      });
  applyMask(weight, mask);
  SmallVector<char> storage;
  if (!weight.hasPattern(getBytes(param.getValue(), storage), recipe.pattern))
    return emitError() << "the method '" << recipe.name << "' does not give '"
                       << param.getSymName() << "' the pattern "
                       << recipe.pattern.str();
  weight.recordPattern(recipe.pattern, methodName);
  if (maskParam)
    maskParam.setValueAttr(mask);
  if (maskParam || !needsMask)
    return success();

  OpBuilder builder(&getContext());
  builder.setInsertionPointAfter(param);
  maskParam =
      ParamOp::create(builder, param.getLoc(), param.getMaskName(), mask);
  table.insert(maskParam);
  for (MaskedMatmulOp product : weight.products) {
    builder.setInsertionPoint(product);
    product.setMask(ReadOp::create(builder, product.getLoc(), maskParam));
  }
  return success();
}

void PrunePass::runOnOperation() {
  FailureOr<Recipe> parsed = getRecipe(method);
  if (failed(parsed))
    return signalPassFailure();
  common = *parsed;
  FailureOr<ParamMatches> exclusions =
      matchParams(getOperation(), exclude, "the exclusion");
  if (failed(exclusions))
    return signalPassFailure();

  SymbolTableCollection symbols;
  auto getTable = [&](Weight &weight) -> SymbolTable & {
    return symbols.getSymbolTable(weight.param->getParentOp());
  };
  SmallVector<Weight> weights = collectWeights(getOperation(), symbols);
  QuantizedWeights quantized(weights, symbols);
  if (failed(addLayerWeights(weights, symbols)))
    return signalPassFailure();
  SmallVector<Weight *> chosen;
  SmallVector<std::pair<Weight *, std::string>> skipped;
  for (Weight &weight : weights) {
    if (std::optional<std::string> reason =
            findReasonToSkip(weight, common.pattern, *exclusions, tied))
      skipped.emplace_back(&weight, *reason);
    else if (succeeded(verifyPrunable(weight, getTable(weight))))
      chosen.push_back(&weight);
    else
      return signalPassFailure();
  }

  if (chosen.empty()) {
    InFlightDiagnostic error = emitError() << "no weight can be pruned to "
                                           << common.pattern.str();
    if (weights.empty())
      error << ": no 'asp.masked_matmul' takes its weight from a parameter";
    for (auto &[weight, reason] : skipped)
      error.attachNote(weight->param.getLoc())
          << "'" << weight->param.getSymName() << "' stays dense: " << reason;
    return signalPassFailure();
  }

  for (auto &[weight, reason] : skipped)
    if (!weight->isSparse())
      weight->recordDense(reason);
  BlobCollector collector(getOperation());
  for (Weight *weight : chosen) {
    Recipe recipe = special.lookup_or(weight->param, common);
    SymbolTable &table = getTable(*weight);
    bool isDone = weight->param.getPatternAttr() == recipe.pattern &&
                  table.lookup(weight->param.getMaskName());
    if (!isDone && failed(prune(*weight, recipe, table,
                                masks && !quantized.contains(weight->param))))
      return signalPassFailure();
    collector.freeReplaced(getStorageBytes(weight->param.getTensorType()));
  }
}
