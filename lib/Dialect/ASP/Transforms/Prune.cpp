//===- Prune.cpp - Prunes weights to an N:M pattern -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::asp {
#define GEN_PASS_DEF_PRUNEPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::MaskMethod;

namespace {
struct PrunePass : asp::impl::PrunePassBase<PrunePass> {
  using Base::Base;
  void runOnOperation() override;

private:
  LogicalResult parseOptions();
  std::optional<std::string> findReasonToSkip(Weight &weight,
                                              const ParamMatches &exclusions);
  void prune(Weight &weight, SymbolTable &table);
  /// Starts an error that does not print the whole module.
  InFlightDiagnostic emitError() {
    return mlir::emitError(getOperation().getLoc());
  }

  PatternAttr target;
  MaskMethod maskMethod = MaskMethod::Magnitude1D;
};
} // namespace

LogicalResult PrunePass::parseOptions() {
  auto parsed = llvm::StringSwitch<std::optional<MaskMethod>>(method)
                    .Case("mask_1d", MaskMethod::Magnitude1D)
                    .Case("mask_2d_greedy", MaskMethod::Greedy2D)
                    .Case("mask_2d_best", MaskMethod::Best2D)
                    .Default(std::nullopt);
  if (!parsed)
    return emitError() << "unknown pruning method '" << method
                       << "'; choose mask_1d, mask_2d_greedy or mask_2d_best";
  maskMethod = *parsed;

  auto [keptText, sizeText] = StringRef(pattern).split(':');
  unsigned kept = 0, groupSize = 0;
  if (keptText.getAsInteger(10, kept) || sizeText.getAsInteger(10, groupSize))
    return emitError() << "expected a pattern N:M such as 2:4, but got '"
                       << pattern << "'";
  bool isTransposable = maskMethod != MaskMethod::Magnitude1D;
  if (isTransposable && groupSize > sparse_opt::kMaxBlockSize)
    return emitError() << method << " needs groups of at most "
                       << sparse_opt::kMaxBlockSize << ", but got "
                       << groupSize;
  target = PatternAttr::getChecked([&] { return emitError(); }, &getContext(),
                                   isTransposable ? PatternKind::Transposable
                                                  : PatternKind::Grouped,
                                   kept, groupSize);
  return success(target != nullptr);
}

/// Whether every product applies the mask parameter of `weight`.
static bool usesOwnMask(Weight &weight) {
  std::string name = weight.param.getMaskName();
  return llvm::all_of(weight.products, [&](MaskedMatmulOp op) {
    auto read = op.getMask() ? op.getMask().getDefiningOp<ReadOp>() : nullptr;
    return read && read.getParam() == name;
  });
}

std::optional<std::string>
PrunePass::findReasonToSkip(Weight &weight, const ParamMatches &exclusions) {
  if (auto entry = exclusions.find(weight.param); entry != exclusions.end())
    return llvm::formatv("it is excluded by '{0}'", entry->second);
  if (auto obstacle = weight.findObstacle(target.getGroupSize()))
    return obstacle;
  if (weight.otherUser)
    return llvm::formatv("it is tied to another use, by '{0}'",
                         weight.otherUser->getName());
  if (!usesOwnMask(weight) &&
      llvm::any_of(weight.products,
                   [](MaskedMatmulOp op) { return !!op.getMask(); }))
    return "a product already applies another mask to it";
  return std::nullopt;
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

void PrunePass::prune(Weight &weight, SymbolTable &table) {
  ParamOp param = weight.param;
  // What an earlier mask has dropped must not compete.
  auto maskParam = table.lookup<ParamOp>(param.getMaskName());
  if (maskParam)
    applyMask(weight, maskParam.getValue());

  ElementsAttr mask = createBlob(
      getMaskType(param.getType()), param.getMaskName(),
      [&](MutableArrayRef<char> bits) {
        SmallVector<char> storage;
        computeMask(weight.getView(getBytes(param.getValue(), storage)),
                    {target.getKept(), target.getGroupSize()}, maskMethod,
                    {reinterpret_cast<uint8_t *>(bits.data()), bits.size()});
      });
  applyMask(weight, mask);
  weight.recordPattern(target, method);
  if (maskParam)
    return maskParam.setValueAttr(mask);

  OpBuilder builder(&getContext());
  builder.setInsertionPointAfter(param);
  maskParam =
      ParamOp::create(builder, param.getLoc(), param.getMaskName(), mask);
  table.insert(maskParam);
  for (MaskedMatmulOp product : weight.products) {
    builder.setInsertionPoint(product);
    product.setMask(ReadOp::create(builder, product.getLoc(), maskParam));
  }
}

void PrunePass::runOnOperation() {
  if (failed(parseOptions()))
    return signalPassFailure();
  FailureOr<ParamMatches> exclusions =
      matchParams(getOperation(), exclude, "the exclusion");
  if (failed(exclusions))
    return signalPassFailure();

  SymbolTableCollection symbols;
  auto getTable = [&](Weight &weight) -> SymbolTable & {
    return symbols.getSymbolTable(weight.param->getParentOp());
  };
  SmallVector<Weight> weights = collectWeights(getOperation(), symbols);
  SmallVector<Weight *> chosen;
  SmallVector<std::pair<Weight *, std::string>> skipped;
  for (Weight &weight : weights) {
    if (std::optional<std::string> reason =
            findReasonToSkip(weight, *exclusions))
      skipped.emplace_back(&weight, *reason);
    else if (succeeded(verifyPrunable(weight, getTable(weight))))
      chosen.push_back(&weight);
    else
      return signalPassFailure();
  }

  if (chosen.empty()) {
    InFlightDiagnostic error = emitError()
                               << "no weight can be pruned to " << target.str();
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
  for (Weight *weight : chosen)
    if (weight->param.getPatternAttr() != target || !usesOwnMask(*weight))
      prune(*weight, getTable(*weight));
}
