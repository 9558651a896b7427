//===- RaiseMatmuls.cpp - Contractions to asp.masked_matmul ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

namespace mlir::asp {
#define GEN_PASS_DEF_RAISEMATMULSPASS
#include "sparse-opt/Conversion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// A scalar that the payload of a linalg op computes from its inputs.
struct Factor {
  Value scalar;
  /// The tensors that it depends on.
  SmallVector<Access> inputs;
  /// Their arguments in the payload.
  SmallVector<Value> arguments;
  /// The arguments for scalar operands, and those operands.
  SmallVector<std::pair<Value, Value>> captures;
  /// The ops that compute it, in order.
  SmallVector<Operation *> steps;

  bool isStoredAs(Type type) const {
    return steps.empty() && scalar.getType() == type;
  }
  bool hasWindows() const {
    return llvm::any_of(getMap().getResults(),
                        llvm::IsaPred<AffineBinaryOpExpr>);
  }

  /// Indexes a tensor that has an element for each value of the factor.
  AffineMap getMap() const {
    SetVector<AffineExpr> loops;
    for (Access input : inputs)
      loops.insert_range(llvm::make_filter_range(
          input.map.getResults(),
          std::not_fn(llvm::IsaPred<AffineConstantExpr>)));
    return AffineMap::get(inputs.front().map.getNumDims(), /*symbolCount=*/0,
                          loops.getArrayRef(), scalar.getContext());
  }
};

/// `init + Σ input * weight`.
struct Contraction {
  Access input, weight, init;

  /// Whether each loop is in two operands, as `asp.masked_matmul` needs.
  bool sharesEveryLoop() const {
    return llvm::all_of(llvm::seq(init.map.getNumDims()), [&](unsigned loop) {
      return input.uses(loop) + weight.uses(loop) + init.uses(loop) >= 2;
    });
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

/// The two scalars whose product the payload of `op` adds to its output.
static std::optional<std::pair<Value, Value>>
matchMultiplyAdd(linalg::LinalgOp op) {
  Value accumulator = op.getRegionOutputArgs().front();
  Value yielded = op.getBlock()->getTerminator()->getOperand(0);
  if (auto fma = yielded.getDefiningOp<math::FmaOp>();
      fma && fma.getC() == accumulator)
    return {{fma.getA(), fma.getB()}};

  auto add = yielded.getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), accumulator))
    return std::nullopt;
  Value term = add.getLhs() == accumulator ? add.getRhs() : add.getLhs();
  if (auto extension = term.getDefiningOp<arith::ExtFOp>())
    term = extension.getIn();
  if (auto product = term.getDefiningOp<arith::MulFOp>())
    return {{product.getLhs(), product.getRhs()}};
  return std::nullopt;
}

/// Finds what `scalar` is computed from, which must not include the output.
static std::optional<Factor> matchFactor(linalg::LinalgOp op, Value scalar) {
  Factor factor = {scalar};
  DenseSet<Value> needed = {scalar};
  for (Operation &step : llvm::reverse(*op.getBlock())) {
    if (llvm::none_of(step.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    if (step.getNumRegions() != 0)
      return std::nullopt;
    factor.steps.push_back(&step);
    needed.insert_range(step.getOperands());
  }
  std::ranges::reverse(factor.steps);

  for (BlockArgument argument : op.getBlock()->getArguments()) {
    OpOperand *operand = op.getMatchingOpOperand(argument);
    if (!needed.contains(argument))
      continue;
    if (op.isDpsInit(operand))
      return std::nullopt;
    if (op.isScalar(operand)) {
      factor.captures.emplace_back(argument, operand->get());
      continue;
    }
    factor.inputs.push_back(
        {operand->get(), op.getMatchingIndexingMap(operand)});
    factor.arguments.push_back(argument);
  }
  if (factor.inputs.empty())
    return std::nullopt;
  return factor;
}

static std::optional<std::pair<Factor, Factor>>
matchFactors(linalg::LinalgOp op) {
  std::optional<std::pair<Value, Value>> scalars = matchMultiplyAdd(op);
  if (!scalars)
    return std::nullopt;
  // The product widens its operands itself.
  auto left = scalars->first.getDefiningOp<arith::ExtFOp>();
  auto right = scalars->second.getDefiningOp<arith::ExtFOp>();
  if (left && right && left.getIn().getType() == right.getIn().getType())
    scalars = {left.getIn(), right.getIn()};

  std::optional<Factor> lhs = matchFactor(op, scalars->first),
                        rhs = matchFactor(op, scalars->second);
  // A sum of squares is a step of a normalisation rather than a product.
  if (!lhs || !rhs ||
      std::ranges::equal(lhs->inputs, rhs->inputs, isSameElement))
    return std::nullopt;
  return {{*lhs, *rhs}};
}

/// Whether `op` reduces over exactly the loops that its floating-point result
/// lacks, and does nothing else.
static bool isFloatReduction(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || op.getNumReductionLoops() == 0 ||
      !hasSimpleAccesses(op, /*allowWindows=*/true))
    return false;
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(op->getResult(0)));
  AffineMap map = op.getIndexingMapMatchingResult(op->getResult(0));
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
    if (linalg::isParallelIterator(iterator) != map.isFunctionOfDim(loop))
      return false;
  return type && type.getWidth() <= 64;
}

//===----------------------------------------------------------------------===//
// Choosing the operands
//===----------------------------------------------------------------------===//

static bool isStored(Value tensor) {
  return isa_and_present<ReadOp, arith::ConstantOp>(
      getWeightOrigin(tensor).getDefiningOp());
}

/// Moves the weight to the right, and views of both factors into their maps.
static void foldOperands(Contraction &contraction) {
  if (contraction.input.map.isProjectedPermutation(
          /*allowZeroInResults=*/true) &&
      isStored(contraction.input.tensor) &&
      !isStored(contraction.weight.tensor))
    std::swap(contraction.input, contraction.weight);

  auto canReplace = [&](Access Contraction::*operand, Access access) {
    Contraction candidate = contraction;
    candidate.*operand = access;
    return candidate.sharesEveryLoop();
  };
  Access source = skipViews(contraction.weight);
  if (isStored(source.tensor) && canReplace(&Contraction::weight, source))
    contraction.weight = source;
  for (auto operand : {&Contraction::weight, &Contraction::input})
    contraction.*operand = skipCopies(contraction.*operand, [&](Access access) {
      return canReplace(operand, access);
    });
}

/// Gives a tensor of `type` that holds `factor`, computing it if there is none.
static Access materialise(ImplicitLocOpBuilder &builder, const Factor &factor,
                          Type type) {
  if (factor.isStoredAs(type))
    return factor.inputs.front();

  AffineMap map = factor.getMap();
  SmallVector<OpFoldResult> sizes;
  for (AffineExpr loop : map.getResults())
    sizes.push_back(getLoopSize(builder, factor.inputs, loop));
  return createGeneric(builder, factor.inputs,
                       {tensor::EmptyOp::create(builder, sizes, type), map},
                       [&](ValueRange args) {
                         IRMapping mapping;
                         mapping.map(factor.arguments, args.drop_back());
                         for (auto [argument, operand] : factor.captures)
                           mapping.map(argument, operand);
                         for (Operation *step : factor.steps)
                           builder.clone(*step, mapping);
                         return convertFloat(
                             builder, mapping.lookup(factor.scalar), type);
                       });
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// Builds the product, with a leading result dimension of size one for each
/// dimension that the weight indexes with 0. Reshaping the weight instead would
/// hide it from the passes that prune and pack parameters.
static Value createWidenedProduct(ImplicitLocOpBuilder &builder, Access input,
                                  Access weight, Access output) {
  unsigned numLoops = output.map.getNumDims();
  SmallVector<AffineExpr> weightIndices(weight.map.getResults()), outputIndices;
  for (AffineExpr &index : weightIndices)
    if (!isa<AffineDimExpr>(index))
      outputIndices.push_back(index = builder.getAffineDimExpr(numLoops++));
  SmallVector<OpFoldResult> sizes(outputIndices.size(),
                                  builder.getIndexAttr(1));
  llvm::append_range(outputIndices, output.map.getResults());
  llvm::append_range(
      sizes, tensor::getMixedSizes(builder, builder.getLoc(), output.tensor));

  auto getMap = [&](ArrayRef<AffineExpr> indices) {
    return AffineMap::get(numLoops, /*symbolCount=*/0, indices,
                          builder.getContext());
  };
  Value product = MaskedMatmulOp::create(
      builder, input.tensor, weight.tensor,
      tensor::EmptyOp::create(builder, sizes,
                              output.getType().getElementType()),
      {getMap(input.map.getResults()), getMap(weightIndices),
       getMap(outputIndices)});
  std::fill(outputIndices.begin(),
            outputIndices.end() - output.map.getNumResults(),
            builder.getAffineConstantExpr(0));
  return dropConstantIndices(builder, {product, getMap(outputIndices)}).tensor;
}

static Value createProduct(ImplicitLocOpBuilder &builder, Access input,
                           Access weight, Access output) {
  input = dropConstantIndices(builder, input);
  if (!weight.map.isProjectedPermutation() && isStored(weight.tensor))
    return createWidenedProduct(builder, input, weight, output);
  weight = dropConstantIndices(builder, weight);
  return MaskedMatmulOp::create(builder, input.tensor, weight.tensor,
                                output.tensor,
                                {input.map, weight.map, output.map});
}

static void raiseContraction(RewriterBase &rewriter, linalg::LinalgOp op) {
  if (!isFloatReduction(op))
    return;
  std::optional<std::pair<Factor, Factor>> factors = matchFactors(op);
  if (!factors)
    return;
  auto &[lhs, rhs] = *factors;
  if (rhs.hasWindows())
    std::swap(lhs, rhs);
  Access init = {op.getDpsInits().front(), op.getIndexingMapsArray().back()};
  Contraction contraction = {{{}, lhs.getMap()}, {{}, rhs.getMap()}, init};
  if (!contraction.sharesEveryLoop())
    return;

  // Only a product of `f64` operands is summed in `f64`.
  Type sumType = init.getType().getElementType();
  Type factorType = sumType.isF64() ? sumType : lhs.scalar.getType();
  if (lhs.hasWindows() &&
      (rhs.hasWindows() || !lhs.isStoredAs(factorType) ||
       lhs.getMap() != lhs.inputs.front().map ||
       failed(matchWindows(lhs.getMap(), rhs.getMap(), init.map))))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  contraction.input = materialise(builder, lhs, factorType);
  contraction.weight = materialise(builder, rhs, factorType);
  foldOperands(contraction);

  Value empty = createEmptyLike(builder, init.tensor, sumType);
  Access output = dropConstantIndices(builder, {empty, init.map});
  Access sum = {
      createProduct(builder, contraction.input, contraction.weight, output),
      output.map};
  if (!isZeroTensor(init.tensor) || sum.getType() != init.getType())
    sum = createGeneric(
        builder, {sum, init}, {empty, init.map}, [&](ValueRange args) {
          return arith::AddFOp::create(builder, args[0], args[1]);
        });
  rewriter.replaceOp(op, sum.tensor);
}

/// Whether an `asp.param` can hold `value`.
static bool canBeParam(Attribute value) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return isa<FloatType>(resource.getElementType()) &&
           std::ssize(resource.getData()) ==
               getStorageBytes(cast<RankedTensorType>(resource.getType()));
  return isa<DenseFPElementsAttr>(value);
}

/// Turns the constants that weights come from into parameters. Constants that
/// share a resource share the parameter, so that tied weights stay tied.
static void promoteConstants(RewriterBase &rewriter, ModuleOp module) {
  SymbolTableCollection symbols;
  DenseMap<std::pair<Operation *, const void *>, ParamOp> params;
  auto getKey = [](arith::ConstantOp constant) {
    Attribute value = constant.getValue();
    return std::pair(SymbolTable::getNearestSymbolTable(constant),
                     isa<DenseResourceElementsAttr>(value)
                         ? value.getAsOpaquePointer()
                         : constant.getAsOpaquePointer());
  };

  module.walk([&](MaskedMatmulOp product) {
    auto constant =
        getWeightOrigin(product.getWeight()).getDefiningOp<arith::ConstantOp>();
    if (!constant || !canBeParam(constant.getValue()))
      return;
    auto key = getKey(constant);
    if (params.contains(key))
      return;
    std::string name = "weight" + std::to_string(params.size());
    if (auto resource =
            dyn_cast<DenseResourceElementsAttr>(constant.getValue()))
      name = resource.getRawHandle().getKey();
    else if (auto location = dyn_cast<NameLoc>(constant.getLoc()))
      name = location.getName().str();

    OpBuilder builder(
        key.first->getRegion(0).front().findAncestorOpInBlock(*constant));
    SymbolTable &table = symbols.getSymbolTable(key.first);
    params[key] = ParamOp::create(builder, constant.getLoc(), name,
                                  cast<ElementsAttr>(constant.getValue()));
    table.insert(params[key]);
  });

  module.walk([&](arith::ConstantOp constant) {
    if (ParamOp param = params.lookup(getKey(constant))) {
      rewriter.setInsertionPoint(constant);
      rewriter.replaceOpWithNewOp<ReadOp>(constant, param);
    }
  });
}

/// Names the input channel of each convolution as the loop to group along. A
/// parameter that is only ever split into groups takes the split shape, so that
/// the product's weight is the parameter itself.
static void finishConvolutions(RewriterBase &rewriter, ModuleOp module) {
  SymbolTableCollection symbols;
  DenseMap<ParamOp, int> numReads;
  module.walk([&](ReadOp read) { ++numReads[getFrozenParam(read, symbols)]; });
  module.walk([&](MaskedMatmulOp product) {
    if (!isConvolution(product))
      return;
    SmallVector<unsigned> channels = getChannelLoops(product);
    if (channels.size() == 1 && !product.getGroupDim())
      product.setGroupDim(channels.front());

    auto split = product.getWeight().getDefiningOp<tensor::ExpandShapeOp>();
    ParamOp param = split ? getFrozenParam(split.getSrc(), symbols) : ParamOp();
    if (!param || numReads[param] != 1 || !split.getSrc().hasOneUse() ||
        param.getLayout() || isa<WeightEncodingAttr>(param.getValue()) ||
        !split.getResultType().hasStaticShape() ||
        symbols.getSymbolTable(param->getParentOp())
            .lookup(param.getMaskName()))
      return;
    param.setType(split.getResultType());
    param.setValueAttr(reshapeBlob(param.getValue(), split.getResultType()));
    Value read = split.getSrc();
    read.setType(split.getResultType());
    rewriter.replaceOp(split, read);
  });
}

namespace {
struct RaiseMatmulsPass : asp::impl::RaiseMatmulsPassBase<RaiseMatmulsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    ModuleOp module = getOperation();
    module.walk([&](linalg::LinalgOp op) { raiseContraction(rewriter, op); });
    module.walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) { (void)eraseIfUnused(rewriter, op); });
    promoteConstants(rewriter, module);
    finishConvolutions(rewriter, module);
  }
};
} // namespace
