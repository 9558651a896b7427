//===- Rules.cpp - Which observers each layer gets ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace mlir::asp;

/// In the order of the enumerations.
static constexpr StringRef kActivationNames[] = {
    "none", "auto", "dynamic", "abs_max", "percentile", "kl", "mse"};
static constexpr StringRef kWeightNames[] = {"none", "abs_max", "per_channel"};

StringRef asp::getName(ActivationObserver observer) {
  return kActivationNames[llvm::to_underlying(observer)];
}

static FailureOr<Rule> parseRule(StringRef text, Location loc) {
  Rule rule;
  if (text == "none")
    return rule;
  auto [activations, weights] = text.split('/');
  const StringRef *name = llvm::find(kActivationNames, activations);
  if (name == std::end(kActivationNames))
    return emitError(loc) << "unknown observer '" << activations
                          << "' for activations; the choices are "
                          << ArrayRef(kActivationNames);
  rule.activations = static_cast<ActivationObserver>(name - kActivationNames);

  if (StringRef size = weights; size.consume_front("group:") &&
                                !size.getAsInteger(10, rule.groupSize) &&
                                rule.groupSize > 0) {
    rule.weights = WeightObserver::Grouped;
    return rule;
  }
  name = llvm::find(kWeightNames, weights);
  if (name == std::end(kWeightNames))
    return emitError(loc) << "unknown observer '" << weights
                          << "' for weights; the choices are "
                          << ArrayRef(kWeightNames) << ", group:SIZE";
  rule.weights = static_cast<WeightObserver>(name - kWeightNames);
  return rule;
}

FailureOr<RuleSet> RuleSet::parse(ArrayRef<std::string> rules, Rule fallback,
                                  Location loc) {
  RuleSet set;
  set.fallback = fallback;
  for (StringRef text : rules) {
    auto [selector, observers] = text.rsplit('=');
    if (selector.empty() || observers.empty())
      return emitError(loc)
             << "expected a rule SELECTOR=ACTIVATIONS/WEIGHTS, but got '"
             << text << "'";
    FailureOr<Rule> rule = parseRule(observers, loc);
    if (failed(rule))
      return failure();
    if (selector == "default")
      set.fallback = *rule;
    else if (selector == "type:matmul")
      set.forMatmul = *rule;
    else if (selector == "type:conv")
      set.forConvolution = *rule;
    else
      set.byName.push_back({selector.str(), *rule});
  }
  return set;
}

std::optional<Rule> RuleSet::matchName(ArrayRef<StringRef> names) {
  std::optional<Rule> last;
  for (NamedRule &named : byName) {
    // A name may itself hold brackets, and then need not be a glob.
    std::optional<llvm::GlobPattern> glob =
        llvm::expectedToOptional(llvm::GlobPattern::create(named.text));
    if (llvm::any_of(names, [&](StringRef name) {
          return name == named.text || (glob && glob->match(name));
        })) {
      named.hasMatched = true;
      last = named.rule;
    }
  }
  return last;
}

FailureOr<Rule> RuleSet::resolve(ParamOp weight, MaskedMatmulOp product) {
  StringRef name = weight.getSymName(), module = name.rsplit('.').first;
  SmallVector<std::optional<Rule>> candidates = {
      matchName({name, weight.getSourceName().value_or(name), module}),
      isConvolution(product) ? forConvolution : forMatmul};
  while (module.contains('.')) {
    module = module.rsplit('.').first;
    candidates.push_back(matchName(module));
  }

  if (auto own = product->getAttrOfType<StringAttr>("asp.quantize"))
    return parseRule(own, product.getLoc());
  for (std::optional<Rule> candidate : candidates)
    if (candidate)
      return *candidate;
  return fallback;
}

LogicalResult RuleSet::verifyNamesMatched(Location loc) const {
  for (const NamedRule &named : byName)
    if (!named.hasMatched)
      return emitError(loc) << "'" << named.text
                            << "' matches no weight, layer or module; the "
                               "other selectors are default, type:matmul and "
                               "type:conv";
  return success();
}
