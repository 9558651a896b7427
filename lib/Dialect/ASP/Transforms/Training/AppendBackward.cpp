//===- AppendBackward.cpp - Reverse-mode differentiation ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Losses.h"
#include "Rules.h"
#include "sparse-opt/Dialect/ASP/Transforms/Dims.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace mlir::asp {
#define GEN_PASS_DEF_APPENDBACKWARDPASS
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

InFlightDiagnostic asp::refuse(Operation *op) {
  return emitError(op->getLoc())
         << "cannot differentiate '" << op->getName() << "'";
}

LogicalResult asp::differentiate(ImplicitLocOpBuilder &builder,
                                 ArrayRef<Operation *> ops,
                                 Gradients &gradients) {
  for (Operation *op : llvm::reverse(ops)) {
    if (!gradients.flowsThrough(op))
      continue;
    builder.setLoc(op->getLoc());
    if (auto differentiable = dyn_cast<DifferentiableOpInterface>(op)) {
      if (failed(differentiable.buildGradients(builder, gradients)))
        return failure();
    } else if (failed(differentiateScalar(builder, op, gradients))) {
      return refuse(op);
    }
  }
  return success();
}

/// Turns elementwise and named ops into generics, and merges chains of them.
/// The gradient of a chain then recomputes its steps rather than storing them.
static LogicalResult mergeChains(func::FuncOp function) {
  IRRewriter rewriter(function);
  function.walk([&](linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    if (!isa<linalg::FillOp>(op))
      (void)linalg::generalizeNamedOp(rewriter, op);
  });

  RewritePatternSet patterns(function.getContext());
  linalg::populateElementwiseToLinalgConversionPatterns(patterns);
  populateResolveDimsPatterns(patterns);
  linalg::populateElementwiseOpsFusionPatterns(patterns, [](OpOperand *input) {
    Operation *producer = input->get().getDefiningOp();
    auto consumer = cast<linalg::LinalgOp>(input->getOwner());
    return producer->hasOneUse() && isMemoryEffectFree(producer) &&
           consumer.isAllParallelLoops() &&
           consumer.getMatchingIndexingMap(input).isPermutation();
  });
  return applyPatternsGreedily(
      function, std::move(patterns),
      GreedyRewriteConfig().setUseTopDownTraversal().setMaxIterations(
          GreedyRewriteConfig::kNoLimit));
}

/// Rules build more than is needed, and pass operands that they do not use.
static LogicalResult eraseUnused(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  populateResolveDimsPatterns(patterns);
  return applyPatternsGreedily(
      function, std::move(patterns),
      GreedyRewriteConfig().setMaxIterations(GreedyRewriteConfig::kNoLimit));
}

/// Adds an argument whose dimensions are the first `rank` of `output`.
static Value addTarget(ImplicitLocOpBuilder &builder, func::FuncOp function,
                       StringRef name, Value output, int64_t rank,
                       Type elementType) {
  auto type = RankedTensorType::get(
      cast<ShapedType>(output.getType()).getShape().take_front(rank),
      elementType);
  unsigned position = function.getNumArguments();
  (void)function.insertArgument(position, type, {}, function.getLoc());
  Value target = function.getArgument(position);

  SmallVector<Attribute> dimensions;
  for (int64_t dimension : llvm::seq(rank)) {
    if (!type.isDynamicDim(dimension))
      continue;
    dimensions.push_back(
        builder.getStringAttr(name + "_dim" + Twine(dimension)));
    Value given = tensor::DimOp::create(builder, target, dimension);
    cf::AssertOp::create(
        builder,
        arith::CmpIOp::create(
            builder, arith::CmpIPredicate::eq, given,
            tensor::DimOp::create(builder, output, dimension)),
        llvm::formatv(
            "dimension {0} of '{1}' must equal that of the model's output",
            dimension, name)
            .str());
  }
  function.setArgAttr(position, ASPDialect::NameAttrHelper::getNameStr(),
                      builder.getStringAttr(name));
  if (!dimensions.empty())
    function.setArgAttr(position, ASPDialect::DimsAttrHelper::getNameStr(),
                        builder.getArrayAttr(dimensions));
  return target;
}

namespace {
struct AppendBackwardPass
    : asp::impl::AppendBackwardPassBase<AppendBackwardPass> {
  using Base::Base;
  void getDependentDialects(DialectRegistry &registry) const override;
  void runOnOperation() override;

private:
  LogicalResult verifyOptions();
  FailureOr<unsigned> findOutput(func::FuncOp model);
  Loss buildLoss(ImplicitLocOpBuilder &builder, func::FuncOp function,
                 Value result);
  LogicalResult buildGradients(func::FuncOp function, unsigned outputIndex);
  /// Starts an error that does not print the whole module.
  InFlightDiagnostic emitError() {
    return mlir::emitError(getOperation().getLoc());
  }
};
} // namespace

void AppendBackwardPass::getDependentDialects(DialectRegistry &registry) const {
  registry.insert<affine::AffineDialect, ASPDialect, cf::ControlFlowDialect,
                  linalg::LinalgDialect, math::MathDialect>();
  registerGenericRule(registry);
  registerLayerRules(registry);
  registerTensorRules(registry);
}

LogicalResult AppendBackwardPass::verifyOptions() {
  if (!llvm::is_contained({"cross-entropy", "mse", "distill"}, StringRef(loss)))
    return emitError() << "unknown loss '" << loss
                       << "'; choose cross-entropy, mse or distill";
  if (temperature != 0 &&
      (loss != "distill" || temperature < 0 || !std::isfinite(temperature)))
    return emitError()
           << "a temperature must be positive, and needs the loss distill";
  return success();
}

FailureOr<unsigned> AppendBackwardPass::findOutput(func::FuncOp model) {
  for (auto [index, type] : llvm::enumerate(model.getResultTypes())) {
    auto name = model.getResultAttrOfType<StringAttr>(
        index, ASPDialect::NameAttrHelper::getNameStr());
    if (!output.empty() && (!name || name != output))
      continue;
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || !isa<FloatType>(tensor.getElementType()))
      return emitError()
             << "a loss needs a floating-point tensor, but the output is "
             << type;
    if (tensor.getRank() == 0 && (loss == "cross-entropy" || temperature != 0))
      return emitError() << "the loss " << loss
                         << " needs an output with a dimension of classes";
    return index;
  }
  return emitError() << "'" << entry << "' has no output"
                     << (output.empty() ? "" : " '" + output + "'");
}

Loss AppendBackwardPass::buildLoss(ImplicitLocOpBuilder &builder,
                                   func::FuncOp function, Value result) {
  auto type = cast<RankedTensorType>(result.getType());
  if (loss == "cross-entropy")
    return buildCrossEntropy(builder, result,
                             addTarget(builder, function, "labels", result,
                                       type.getRank() - 1,
                                       builder.getI64Type()));
  Value target =
      addTarget(builder, function, loss == "mse" ? "labels" : "teacher", result,
                type.getRank(), type.getElementType());
  if (temperature != 0)
    return buildDivergence(builder, result, target, temperature);
  return buildSquaredError(builder, result, target);
}

/// Makes `function`, a copy of the model, give the loss and the gradients.
LogicalResult AppendBackwardPass::buildGradients(func::FuncOp function,
                                                 unsigned outputIndex) {
  FailureOr<ParamMatches> frozen =
      matchParams(getOperation(), freeze, "the freeze pattern");
  if (failed(frozen))
    return failure();
  Block &body = function.front();
  Operation *terminator = body.getTerminator();
  terminator->setOperands(terminator->getOperand(outputIndex));
  if (failed(mergeChains(function)))
    return failure();

  DenseSet<StringRef> untrained;
  for (ParamOp param : llvm::make_first_range(*frozen))
    untrained.insert(param.getSymName());
  for (ParamOp param : getOperation().getOps<ParamOp>())
    if (param->hasAttr(kStatisticAttr))
      untrained.insert(param.getSymName());
  function.walk([&](AssignOp assign) { untrained.insert(assign.getParam()); });
  // Reads in a region count too, so that its op is refused rather than skipped.
  SmallVector<Value> sources;
  llvm::StringMap<SmallVector<Value>> reads;
  function.walk([&](ReadOp read) {
    if (untrained.contains(read.getParam()) ||
        !isa<FloatType>(getElementTypeOrSelf(read)))
      return;
    sources.push_back(read);
    reads[read.getParam()].push_back(read);
  });

  SmallVector<Operation *> forward(llvm::make_pointer_range(body));
  Gradients gradients(body, sources);
  ImplicitLocOpBuilder builder(function.getLoc(), terminator);
  Value result = terminator->getOperand(0);
  Loss built = buildLoss(builder, function, result);
  gradients.add(builder, result, built.gradient);
  if (failed(differentiate(builder, forward, gradients)))
    return failure();

  auto getName = [&](const Twine &name) {
    return builder.getNamedAttr(ASPDialect::NameAttrHelper::getNameStr(),
                                builder.getStringAttr(name));
  };
  // Until the end, each gradient is kept alive by an op of its own. A
  // terminator with all of them would be visited again whenever one changes.
  SmallVector<AssignOp> holders;
  SmallVector<DictionaryAttr> attributes = {
      builder.getDictionaryAttr(getName("loss"))};
  for (ParamOp param : getOperation().getOps<ParamOp>()) {
    Value sum;
    for (Value read : reads.lookup(param.getSymName()))
      if (Value term = gradients.get(read))
        sum = sum ? arith::AddFOp::create(builder, sum, term) : term;
    if (!sum)
      continue;
    holders.push_back(AssignOp::create(builder, param.getSymName(), sum));
    attributes.push_back(builder.getDictionaryAttr(
        {getName(param.getSymName() + ".grad"),
         builder.getNamedAttr(kGradientOfAttr, SymbolRefAttr::get(param))}));
  }
  if (holders.empty())
    return emitError() << "nothing to train: the loss depends on no parameter "
                          "that is not frozen";

  terminator->setOperands(built.value);
  if (!sampleGradients)
    function.walk([](SampledMatmulOp op) {
      IRRewriter rewriter(op);
      rewriter.replaceOp(op, op.buildDenseProduct(rewriter));
    });
  if (failed(eraseUnused(function)))
    return failure();

  SmallVector<Value> results = {terminator->getOperand(0)};
  for (AssignOp holder : holders) {
    results.push_back(holder.getValue());
    holder.erase();
  }
  terminator->setOperands(results);
  function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                           terminator->getOperandTypes()));
  function.setAllResultAttrs(attributes);
  return success();
}

void AppendBackwardPass::runOnOperation() {
  SymbolTable symbols(getOperation());
  auto model = symbols.lookup<func::FuncOp>(entry);
  if (!model || !model.getBody().hasOneBlock()) {
    emitError() << "there is no function '" << entry
                << "' with one block to differentiate";
    return signalPassFailure();
  }
  if (symbols.lookup(kGradientsEntry)) {
    emitError() << "the module already has a symbol '" << kGradientsEntry
                << "'";
    return signalPassFailure();
  }
  FailureOr<unsigned> outputIndex = findOutput(model);
  if (failed(outputIndex) || failed(verifyOptions()))
    return signalPassFailure();

  func::FuncOp function = model.clone();
  function.setSymName(kGradientsEntry);
  function.setPublic();
  symbols.insert(function);
  if (failed(buildGradients(function, *outputIndex))) {
    function.erase();
    signalPassFailure();
  }
}
