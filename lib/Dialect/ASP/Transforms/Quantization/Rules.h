//===- Rules.h - Which observers each layer gets ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_RULES_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_RULES_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

enum class ActivationObserver {
  None,
  Auto,
  Dynamic,
  AbsMax,
  Percentile,
  KL,
  MSE
};
enum class WeightObserver { None, AbsMax, PerChannel, Grouped };

StringRef getName(ActivationObserver observer);

/// How the two operands of a product are quantised.
struct Rule {
  ActivationObserver activations = ActivationObserver::None;
  WeightObserver weights = WeightObserver::None;
  int64_t groupSize = 0;

  bool isNone() const {
    return activations == ActivationObserver::None &&
           weights == WeightObserver::None;
  }
};

/// The configuration that `--asp-quantize` describes.
class RuleSet {
public:
  /// Later `rules` override earlier ones.
  static FailureOr<RuleSet> parse(ArrayRef<std::string> rules, Rule fallback,
                                  Location loc);

  FailureOr<Rule> resolve(ParamOp weight, MaskedMatmulOp product);

  /// Fails if a name has matched none of the weights resolved so far.
  LogicalResult verifyNamesMatched(Location loc) const;

private:
  struct NamedRule {
    std::string text;
    Rule rule;
    bool hasMatched = false;
  };
  std::optional<Rule> matchName(ArrayRef<StringRef> names);

  std::vector<NamedRule> byName;
  std::optional<Rule> forMatmul, forConvolution;
  Rule fallback;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_RULES_H
