//===- SpQR.cpp - Gives weights the SpQR encoding -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Quantization/SpQR.h"

#include "Layers.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/SpQR.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::asp {
#define GEN_PASS_DEF_QUANTIZESPQRPASS
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
namespace spqr = sparse_opt::spqr;

static std::optional<std::string> findObstacle(Weight &weight) {
  RankedTensorType type = weight.param.getTensorType();
  if (weight.products.empty())
    return kTransformedWeight.str();
  if (weight.otherUser)
    return llvm::formatv("it is tied to another use, by '{0}'",
                         weight.otherUser->getName());
  if (!isa<Float16Type, BFloat16Type, Float32Type>(type.getElementType()))
    return llvm::formatv("its element type is {0}", type.getElementType());
  if (weight.param.getIsMutable() || type.getEncoding() ||
      type.getNumElements() == 0)
    return "it is mutable, packed or empty";
  std::optional<int64_t> dim = getLinearInputDim(weight.products);
  if (!dim)
    return "it is not the matrix of a linear layer";
  if (type.getDimSize(*dim) > spqr::kMaxColumns)
    return llvm::formatv("it has over {0} inputs", spqr::kMaxColumns);
  if (llvm::any_of(weight.products, [](MaskedMatmulOp op) {
        return op.getMask() || !op.getPattern().isDense();
      }))
    return "it is pruned, and SpQR has no code for zero";
  return std::nullopt;
}

FailureOr<SmallVector<Weight>>
asp::chooseSpQRWeights(ModuleOp module,
                       const QuantizeSpQRPassOptions &options) {
  if (std::isnan(options.outliers) || options.outliers < 0 ||
      options.outliers > 1)
    return emitError(module.getLoc())
           << "the share of outliers must be from 0 to 1, but is "
           << options.outliers;
  FailureOr<ParamMatches> exclusions =
      matchParams(module, options.exclude, "exclusion");
  // No rule can spell groups without a size, so they mark the default.
  FailureOr<RuleSet> rules = RuleSet::parse(
      options.rules, {.weights = WeightObserver::Grouped}, module.getLoc());
  if (failed(exclusions) || failed(rules))
    return failure();

  SymbolTableCollection symbols;
  SmallVector<Weight> all = collectWeights(module, symbols), chosen;
  bool hasEncoded = false;
  for (Weight &weight : all) {
    ParamOp param = weight.param;
    std::optional<std::string> reason = findObstacle(weight);
    for (MaskedMatmulOp product : weight.products) {
      FailureOr<Rule> rule = rules->resolve(param, product);
      if (failed(rule))
        return failure();
      if (rule->isNone())
        reason = "a rule leaves it out";
      else if (rule->weights != WeightObserver::Grouped || rule->groupSize != 0)
        return emitError(module.getLoc(),
                         "SpQR has no observers, so a rule can only be 'none'");
    }
    if (exclusions->contains(param))
      reason =
          llvm::formatv("it is excluded by '{0}'", exclusions->lookup(param));

    if (isa<WeightEncodingAttr>(param.getValue()))
      hasEncoded |= isa<SpQRAttr>(param.getValue());
    else if (!reason)
      chosen.push_back(weight);
    else if (!param.getQuantization())
      param.setQuantization("none: " + *reason);
  }
  if (failed(rules->verifyNamesMatched(module.getLoc())))
    return failure();
  if (chosen.empty() && !hasEncoded)
    return reportNothingToQuantize(module, all);
  return chosen;
}

LogicalResult
asp::encodeSpQR(const Weight &weight,
                function_ref<spqr::EncodedMatrix(sparse_opt::Matrix)> quantize,
                StringRef remark) {
  ParamOp param = weight.param;
  RankedTensorType type = param.getTensorType();
  int64_t dim = *getLinearInputDim(weight.products);
  sparse_opt::Matrix matrix(type.getDimSize(1 - dim), type.getDimSize(dim));
  for (auto [index, value] : llvm::enumerate(getFloats(param.getValue()))) {
    std::array<int64_t, 2> position = {
        static_cast<int64_t>(index) / type.getDimSize(1),
        static_cast<int64_t>(index) % type.getDimSize(1)};
    matrix(position[1 - dim], position[dim]) = value;
  }

  auto fail = [&] {
    return emitError(param.getLoc())
           << "the weight '" << param.getSymName()
           << "' holds a NaN, or values too large for the f16 numbers of SpQR";
  };
  if (!llvm::all_of(matrix.values, [](float value) {
        return std::isfinite(spqr::roundToHalf(value));
      }))
    return fail();
  spqr::EncodedMatrix encoded = quantize(std::move(matrix));
  if (!encoded.isFinite())
    return fail();
  SpQRAttr encoding = createSpQR(type, dim, encoded, param.getSymName());
  param.setValueAttr(cast<ElementsAttr>(encoding));
  param.setQuantization(encoding.describe() + remark.str());
  return success();
}

namespace {
struct QuantizeSpQRPass : asp::impl::QuantizeSpQRPassBase<QuantizeSpQRPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<SmallVector<Weight>> weights =
        chooseSpQRWeights(getOperation(), {llvm::to_vector(exclude),
                                           llvm::to_vector(rules), outliers});
    if (failed(weights))
      return signalPassFailure();
    auto quantize = [&](sparse_opt::Matrix matrix) {
      return spqr::quantize(std::move(matrix), outliers);
    };
    for (const Weight &weight : *weights)
      if (failed(encodeSpQR(weight, quantize, ", not calibrated")))
        return signalPassFailure();
  }
};
} // namespace
