//===- Windows.cpp - Sliding windows of convolutions ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// A loop times a positive constant.
struct Term {
  unsigned loop;
  int64_t factor;
};
} // namespace

static std::optional<Term> matchTerm(AffineExpr expr) {
  int64_t factor = 1;
  if (expr.getKind() == AffineExprKind::Mul) {
    auto product = cast<AffineBinaryOpExpr>(expr);
    auto constant = dyn_cast<AffineConstantExpr>(product.getRHS());
    factor = constant ? constant.getValue() : 0;
    expr = product.getLHS();
  }
  auto loop = dyn_cast<AffineDimExpr>(expr);
  if (!loop || factor <= 0)
    return std::nullopt;
  return Term{loop.getPosition(), factor};
}

FailureOr<SmallVector<Window>> asp::matchWindows(AffineMap inputMap,
                                                 AffineMap weightMap,
                                                 AffineMap resultMap) {
  if (inputMap.getNumSymbols() != 0)
    return failure();
  llvm::SmallBitVector used(inputMap.getNumDims());
  auto claim = [&](unsigned loop) {
    bool isFree = !used.test(loop);
    used.set(loop);
    return isFree;
  };

  SmallVector<Window> windows;
  for (auto [dimension, index] : llvm::enumerate(inputMap.getResults())) {
    if (auto loop = dyn_cast<AffineDimExpr>(index)) {
      if (!claim(loop.getPosition()))
        return failure();
      continue;
    }
    if (index.getKind() != AffineExprKind::Add)
      return failure();
    auto sum = cast<AffineBinaryOpExpr>(index);
    std::optional<Term> output = matchTerm(sum.getLHS()),
                        kernel = matchTerm(sum.getRHS());
    if (!output || !kernel || !claim(output->loop) || !claim(kernel->loop))
      return failure();
    if (resultMap.isFunctionOfDim(kernel->loop))
      std::swap(output, kernel);
    if (!resultMap.isFunctionOfDim(output->loop) ||
        weightMap.isFunctionOfDim(output->loop) ||
        resultMap.isFunctionOfDim(kernel->loop) ||
        !weightMap.isFunctionOfDim(kernel->loop))
      return failure();
    windows.push_back({static_cast<unsigned>(dimension), output->loop,
                       kernel->loop, output->factor, kernel->factor});
  }
  return windows;
}

SmallVector<Window> asp::getWindows(MaskedMatmulOp op) {
  return *matchWindows(op.getInputMap(), op.getWeightMap(), op.getResultMap());
}

SmallVector<unsigned> asp::getChannelLoops(MaskedMatmulOp op) {
  SmallVector<unsigned> loops = op.classifyLoops().reduction;
  for (const Window &window : getWindows(op))
    llvm::erase(loops, window.kernelLoop);
  return loops;
}

bool asp::isDepthwise(MaskedMatmulOp op) {
  if (!isConvolution(op) || op.classifyLoops().batch.empty())
    return false;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  return llvm::all_of(getChannelLoops(op),
                      [&](unsigned loop) { return sizes[loop] == 1; });
}
