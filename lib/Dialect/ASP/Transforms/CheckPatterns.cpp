//===- CheckPatterns.cpp - Checks patterns and reports densities ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::asp {
#define GEN_PASS_DEF_CHECKPATTERNSPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// `required` may be null.
static LogicalResult check(Weight &weight, PatternAttr required) {
  ParamOp param = weight.param;
  PatternAttr recorded = param.getPatternAttr();
  PatternAttr pattern =
      required && (!recorded || !recorded.isDense()) ? required : recorded;
  ElementsAttr value = getDecoded(param.getValue(), param.getSymName());
  std::vector<float> elements = getFloats(value);
  auto nonZeros =
      std::ranges::count_if(elements, [](float x) { return x != 0; });
  std::string summary = llvm::formatv(
      "'{0}' has density {1:F4}", param.getSymName(),
      elements.empty() ? 0
                       : static_cast<double>(nonZeros) /
                             static_cast<double>(elements.size()));

  if (!pattern || !pattern.isGrouped()) {
    emitRemark(param.getLoc()) << summary;
    return success();
  }
  if (std::optional<std::string> obstacle =
          weight.findObstacle(/*groupSize=*/1))
    return emitError(param.getLoc())
           << summary << ", and cannot be checked for " << pattern.str() << ": "
           << *obstacle;
  SmallVector<char> storage;
  if (!weight.hasPattern(getBytes(value, storage), pattern))
    return emitError(param.getLoc())
           << summary << " and breaks the pattern " << pattern.str();
  emitRemark(param.getLoc()) << summary << " and the pattern " << pattern.str();
  return success();
}

namespace {
struct CheckPatternsPass : asp::impl::CheckPatternsPassBase<CheckPatternsPass> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    PatternAttr required;
    if (!pattern.empty() || transposable) {
      required =
          parseGroupedPattern(getOperation().getLoc(), pattern, transposable);
      if (!required)
        return signalPassFailure();
    }
    SymbolTableCollection symbols;
    for (Weight &weight : collectWeights(getOperation(), symbols))
      if (isa<FloatType>(weight.param.getTensorType().getElementType()) &&
          failed(check(weight, required)))
        signalPassFailure();
  }
};
} // namespace
