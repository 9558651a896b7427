//===- AppendOptimizer.cpp - Applies gradients to parameters --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cstring>

namespace mlir::asp {
#define GEN_PASS_DEF_APPENDOPTIMIZERPASS
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

static constexpr StringLiteral kNameAttr =
    ASPDialect::NameAttrHelper::getNameStr();

/// The last op of `block` that uses `value` or a reshape of it, or `latest` if
/// that comes later.
static Operation *findLastUser(Block &block, Value value, Operation *latest) {
  for (Operation *user : value.getUsers()) {
    Operation *top = block.findAncestorOpInBlock(*user);
    if (latest->isBeforeInBlock(top))
      latest = top;
    if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
            user))
      latest = findLastUser(block, user->getResult(0), latest);
  }
  return latest;
}

namespace {
struct Trained {
  ParamOp param;
  Value gradient;
  /// The op that the update goes before.
  Operation *position = nullptr;
};

/// What all updates of a step share.
struct StepValues {
  Value rate, step, scale;
};

struct AppendOptimizerPass
    : asp::impl::AppendOptimizerPassBase<AppendOptimizerPass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }

private:
  LogicalResult run();
  FailureOr<SmallVector<Trained>> collectTrained(func::FuncOp function,
                                                 SymbolTable &symbols);
  func::FuncOp createUpdate(func::FuncOp source,
                            MutableArrayRef<Trained> trained);
  void placeUpdates(func::FuncOp function, MutableArrayRef<Trained> trained);
  SmallVector<StringRef> getStateNames();
  Operation *createOptimizer(ImplicitLocOpBuilder &builder, ValueRange operands,
                             const StepValues &shared, double decay);
  void update(ImplicitLocOpBuilder &builder, const Trained &trained,
              StepValues shared, double decay);
  /// Starts an error that does not print the whole module.
  InFlightDiagnostic emitError() {
    return mlir::emitError(getOperation().getLoc());
  }
};
} // namespace

static ParamOp createState(OpBuilder &builder, Location loc, const Twine &name,
                           ElementsAttr value) {
  auto param = ParamOp::create(builder, loc, name.str(), value);
  param.setIsMutable(true);
  return param;
}

/// The value of `param` in `f32`.
static ElementsAttr widen(ParamOp param) {
  std::vector<float> values = getFloats(param.getValue());
  return createBlob(
      param.getTensorType().clone(Float32Type::get(param.getContext())),
      (param.getSymName() + ".master").str(), [&](MutableArrayRef<char> bytes) {
        std::memcpy(bytes.data(), values.data(), bytes.size());
      });
}

SmallVector<StringRef> AppendOptimizerPass::getStateNames() {
  if (optimizer == "sgd")
    return {};
  if (optimizer == "momentum")
    return {".velocity"};
  return {".mean", ".mean_square"};
}

FailureOr<SmallVector<Trained>>
AppendOptimizerPass::collectTrained(func::FuncOp function,
                                    SymbolTable &symbols) {
  SmallVector<std::string> names = {
      kStepParam.str(), (split ? kUpdateEntry : kTrainStepEntry).str()};
  SmallVector<StringRef> suffixes = getStateNames();
  suffixes.push_back(".master");
  SmallVector<Trained> trained;
  for (auto [index, gradient] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    auto name =
        function.getResultAttrOfType<FlatSymbolRefAttr>(index, kGradientOfAttr);
    if (!name)
      continue;
    auto param = symbols.lookup<ParamOp>(name.getAttr());
    if (!param || param.getType() != gradient.getType() ||
        !isa<FloatType>(getElementTypeOrSelf(gradient)))
      return emitError()
             << name
             << " is not a floating-point parameter of its gradient's type";
    trained.push_back({param, gradient});
    for (StringRef suffix : suffixes)
      names.push_back((name.getValue() + suffix).str());
  }
  if (trained.empty())
    return emitError() << "'" << kGradientsEntry << "' gives no gradient";
  for (StringRef name : names)
    if (symbols.lookup(name))
      return emitError() << "the module already has a symbol '" << name << "'";
  return trained;
}

/// Creates an entry point that takes the gradients as arguments.
func::FuncOp
AppendOptimizerPass::createUpdate(func::FuncOp source,
                                  MutableArrayRef<Trained> trained) {
  ImplicitLocOpBuilder builder(source.getLoc(), &getContext());
  builder.setInsertionPointAfter(source);
  auto types = llvm::map_to_vector(
      trained, [](Trained &entry) -> Type { return entry.param.getType(); });
  auto function = func::FuncOp::create(
      builder, kUpdateEntry,
      builder.getFunctionType(types,
                              RankedTensorType::get({}, builder.getI64Type())));
  function.setResultAttr(0, kNameAttr, builder.getStringAttr("step"));
  builder.setInsertionPointToStart(function.addEntryBlock());
  func::ReturnOp::create(builder);
  for (auto [index, entry] : llvm::enumerate(trained)) {
    entry.gradient = function.getArgument(index);
    function.setArgAttr(
        index, kNameAttr,
        builder.getStringAttr(entry.param.getSymName() + ".grad"));
  }
  return function;
}

/// An early update frees its gradient's memory, and finds it still in cache.
void AppendOptimizerPass::placeUpdates(func::FuncOp function,
                                       MutableArrayRef<Trained> trained) {
  Block &body = function.front();
  llvm::StringMap<SmallVector<ReadOp>> reads;
  function.walk([&](ReadOp read) { reads[read.getParam()].push_back(read); });
  for (Trained &entry : trained) {
    Operation *latest = entry.gradient.getDefiningOp();
    entry.position = body.getTerminator();
    if (!latest || clipNorm != 0)
      continue;
    for (ReadOp read : reads[entry.param.getSymName()])
      latest = findLastUser(body, read, latest);
    if (latest != entry.position)
      entry.position = latest->getNextNode();
  }
}

/// `operands` are the parameter, the gradient and the state.
Operation *AppendOptimizerPass::createOptimizer(ImplicitLocOpBuilder &builder,
                                                ValueRange operands,
                                                const StepValues &shared,
                                                double decay) {
  SmallVector<Value> all = operands;
  SmallVector<Type> types(operands.drop_front().getTypes());
  NamedAttrList attributes;
  auto set = [&](StringRef name, double value) {
    attributes.set(name, builder.getF64FloatAttr(value));
  };
  set("weight_decay", decay);
  if (clipValue != 0)
    set("clip_value", clipValue);
  if (optimizer == "momentum") {
    set("momentum", momentum);
    if (rateInVelocity)
      attributes.set("rate_in_velocity", builder.getUnitAttr());
  } else if (optimizer != "sgd") {
    set("beta1", beta1);
    set("beta2", beta2);
    set("epsilon", epsilon);
    all.push_back(shared.step);
  }
  all.push_back(shared.rate);
  if (shared.scale)
    all.push_back(shared.scale);
  return builder.OpBuilder::create(builder.getLoc(),
                                   builder.getStringAttr("asp." + optimizer),
                                   all, types, attributes);
}

void AppendOptimizerPass::update(ImplicitLocOpBuilder &builder,
                                 const Trained &trained, StepValues shared,
                                 double decay) {
  ParamOp param = trained.param;
  param.setIsMutable(true);
  OpBuilder declarations(&getContext());
  declarations.setInsertionPointAfter(param);
  auto type = cast<ShapedType>(trained.gradient.getType());
  bool hasMaster = type != param.getType();
  SmallVector<ParamOp> targets = {
      hasMaster ? createState(declarations, param.getLoc(),
                              param.getSymName() + ".master", widen(param))
                : param};
  for (StringRef suffix : getStateNames())
    targets.push_back(
        createState(declarations, param.getLoc(), param.getSymName() + suffix,
                    cast<ElementsAttr>(builder.getZeroAttr(type))));

  builder.setLoc(param.getLoc());
  builder.setInsertionPoint(trained.position);
  if (auto factor = param->getAttrOfType<FloatAttr>(kRateFactorAttr))
    shared.rate = arith::MulFOp::create(
        builder, shared.rate,
        arith::ConstantOp::create(
            builder, DenseElementsAttr::get(
                         cast<ShapedType>(shared.rate.getType()),
                         static_cast<float>(factor.getValueAsDouble()))));
  auto operands = llvm::map_to_vector(targets, [&](ParamOp target) -> Value {
    return ReadOp::create(builder, target);
  });
  operands.insert(operands.begin() + 1, trained.gradient);
  ValueRange results =
      createOptimizer(builder, operands, shared, decay)->getResults();
  for (auto [target, result] : llvm::zip_equal(targets, results))
    AssignOp::create(builder, target.getSymName(), result);
  if (hasMaster)
    AssignOp::create(
        builder, param.getSymName(),
        arith::TruncFOp::create(builder, param.getType(), results[0]));
}

LogicalResult AppendOptimizerPass::run() {
  if (!llvm::is_contained({"sgd", "momentum", "adam", "adamw"},
                          StringRef(optimizer)))
    return emitError() << "unknown optimizer '" << optimizer
                       << "'; choose sgd, momentum, adam or adamw";
  SymbolTable symbols(getOperation());
  auto function = symbols.lookup<func::FuncOp>(kGradientsEntry);
  if (!function || !function.getBody().hasOneBlock())
    return emitError() << "there is no function '" << kGradientsEntry
                       << "'; run --asp-append-backward first";
  FailureOr<SmallVector<Trained>> trained = collectTrained(function, symbols);
  FailureOr<ParamMatches> undecayed =
      matchParams(getOperation(), noDecay, "the no-decay pattern");
  if (failed(trained) || failed(undecayed))
    return failure();

  if (split) {
    function = createUpdate(function, *trained);
  } else {
    function.setSymName(kTrainStepEntry);
    llvm::BitVector isGradient;
    for (unsigned index : llvm::seq(function.getNumResults()))
      isGradient.push_back(function.getResultAttr(index, kGradientOfAttr) !=
                           nullptr);
    function.front().getTerminator()->eraseOperands(isGradient);
    (void)function.eraseResults(isGradient);
  }
  placeUpdates(function, *trained);

  ImplicitLocOpBuilder builder(function.getLoc(), &getContext());
  Operation *terminator = function.front().getTerminator();
  (void)function.insertArgument(
      function.getNumArguments(),
      RankedTensorType::get({}, builder.getF32Type()),
      builder.getDictionaryAttr(builder.getNamedAttr(
          kNameAttr, builder.getStringAttr("learning_rate"))),
      function.getLoc());
  StepValues shared = {function.getArguments().back()};

  auto stepType = RankedTensorType::get({}, builder.getI64Type());
  builder.setInsertionPointToStart(getOperation().getBody());
  ParamOp counter = createState(builder, function.getLoc(), kStepParam,
                                DenseElementsAttr::get<int64_t>(stepType, 0));
  builder.setInsertionPointToStart(&function.front());
  Value taken = ReadOp::create(builder, counter);
  shared.step = arith::AddIOp::create(
      builder, taken,
      arith::ConstantOp::create(builder,
                                DenseElementsAttr::get<int64_t>(stepType, 1)));
  AssignOp::create(builder, kStepParam, shared.step);
  if (split)
    terminator->setOperands(shared.step);

  SmallVector<Value> gradients;
  for (Trained &entry : *trained) {
    RankedTensorType type = entry.param.getTensorType();
    builder.setInsertionPoint(entry.position);
    entry.gradient = builder.createOrFold<arith::ExtFOp>(
        type.clone(getWideType(type.getElementType())), entry.gradient);
    gradients.push_back(entry.gradient);
  }
  if (clipNorm != 0)
    shared.scale =
        ClipScaleOp::create(builder, shared.rate.getType(), gradients,
                            builder.getF64FloatAttr(clipNorm));
  for (Trained &entry : *trained)
    update(builder, entry, shared,
           undecayed->contains(entry.param) ? 0 : weightDecay.getValue());
  return success();
}
