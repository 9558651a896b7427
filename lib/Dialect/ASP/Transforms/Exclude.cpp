//===- Exclude.cpp - Marks weights to leave dense -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

namespace mlir::asp {
#define GEN_PASS_DEF_EXCLUDEPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
struct ExcludePass : asp::impl::ExcludePassBase<ExcludePass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<ParamMatches> matches =
        matchParams(getOperation(), params, "the exclusion");
    if (failed(matches))
      return signalPassFailure();
    getOperation().walk([&](ParamOp param) {
      if (matches->contains(param))
        param->setAttr(kExcludeAttr, UnitAttr::get(&getContext()));
      else if (clear)
        param->removeAttr(kExcludeAttr);
    });
  }
};
} // namespace
