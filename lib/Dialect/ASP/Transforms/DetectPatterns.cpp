//===- DetectPatterns.cpp - Finds weights that are already N:M ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

namespace mlir::asp {
#define GEN_PASS_DEF_DETECTPATTERNSPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Each of these implies the next, so the first that holds says the most.
constexpr sparse_opt::GroupPattern kCandidates[] = {
    {1, 4}, {2, 4}, {4, 8}, {8, 16}};

/// Records the pattern of `weight`, or gives the reason why it has none.
static std::optional<std::string> detectPattern(Weight &weight) {
  auto declared = llvm::map_to_vector(
      weight.products, [](MaskedMatmulOp op) { return op.getPattern(); });
  if (!llvm::all_equal(declared))
    return "its products declare different patterns";
  if (!declared.empty() && !declared.front().isDense()) {
    weight.recordPattern(declared.front(), "declared");
    return std::nullopt;
  }

  if (weight.param.getIsMutable())
    return "it is mutable and was not pruned";
  if (isa<SpQRAttr>(weight.param.getValue()))
    return "SpQR keeps every weight";
  if (auto obstacle = weight.findObstacle(kCandidates[0].groupSize))
    return obstacle;
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(weight.param.getValue(), storage);
  for (auto [kept, groupSize] : kCandidates) {
    auto pattern =
        PatternAttr::getGrouped(weight.param.getContext(), kept, groupSize);
    if (!weight.findObstacle(groupSize) && weight.hasPattern(bytes, pattern)) {
      weight.recordPattern(pattern, "detected");
      return std::nullopt;
    }
  }
  return "it was not pruned and has no N:M pattern";
}

namespace {
struct DetectPatternsPass
    : asp::impl::DetectPatternsPassBase<DetectPatternsPass> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    for (Weight &weight : collectWeights(getOperation(), symbols)) {
      if (weight.isSparse())
        continue;
      std::optional<std::string> reason = detectPattern(weight);
      if (reason && !weight.param.getReason())
        weight.recordDense(*reason);
    }
  }
};
} // namespace
