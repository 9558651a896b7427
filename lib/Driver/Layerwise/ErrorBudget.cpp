//===- ErrorBudget.cpp - Keeps layers dense to meet --max-error -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ErrorBudget.h"

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/Support/Format.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;

void ErrorBudget::exclude(ModuleOp module) const {
  for (ParamOp param : module.getOps<ParamOp>())
    if (dense.contains(param.getSymName()))
      param->setAttr(kExcludeAttr, UnitAttr::get(module.getContext()));
}

void ErrorBudget::rank(const Report &report) {
  auto getSensitivity = [](const Report::Layer &layer) {
    return layer.calibration ? layer.calibration->sensitivity : std::nullopt;
  };
  // A layer that could not be measured counts as the worst.
  double worst = 0;
  for (const Report::Layer &layer : report.layers)
    worst = std::max(worst, getSensitivity(layer).value_or(0));
  for (const Report::Layer &layer : report.layers)
    if (layer.method != "none" && layer.method != "detected")
      pruned.push_back(
          {layer.name, std::pow(getSensitivity(layer).value_or(worst), 2)});
  llvm::sort(pruned, [](const Layer &lhs, const Layer &rhs) {
    return std::tie(lhs.share, lhs.name) < std::tie(rhs.share, rhs.name);
  });
}

bool ErrorBudget::accept(Report &report, raw_ostream &progress) {
  if (report.outputs.empty())
    throw Error("--max-error needs a model with a floating-point output");
  double error = 0;
  for (const Report::Output &output : report.outputs)
    error = std::max(error, output.error.max);
  if (error <= limit) {
    for (Report::Layer &layer : report.layers)
      if (dense.contains(layer.name))
        llvm::raw_string_ostream(layer.reason = "")
            << llvm::format("it is too sensitive for --max-error %g", limit);
    return true;
  }

  if (needsSensitivities())
    rank(report);
  if (pruned.empty())
    throw Error("the output error is ", error,
                " with no layer pruned, which is more than --max-error ",
                limit);
  double left = 0;
  for (const Layer &layer : pruned)
    left += layer.share;
  // Aiming a little lower often saves a compilation.
  constexpr double kMargin = 0.95;
  double allowed = left * std::pow(kMargin * limit / error, 2);
  do {
    left -= pruned.back().share;
    dense.insert(pruned.back().name);
    pruned.pop_back();
  } while (!pruned.empty() && left > allowed);
  progress << llvm::format("the output error is %.3g: ", error)
           << "trying again with " << dense.size() << " of "
           << dense.size() + pruned.size() << " layers dense\n";
  return false;
}
