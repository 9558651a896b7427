//===- RaiseMatmuls.cpp - Contractions to asp.masked_matmul ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RaiseOperands.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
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

/// An operand that had a structured `sparse_tensor` encoding.
struct Promise {
  Access operand;
  Structure structure;

  /// Groups along any other loop than a summed one are of no use to a kernel.
  void recordOn(MaskedMatmulOp product) const {
    auto loop =
        dyn_cast<AffineDimExpr>(operand.map.getResult(structure.dimension));
    if (!loop || product.getResultMap().isFunctionOfDim(loop.getPosition()))
      return;
    product.setPatternAttr(structure.pattern);
    product.setGroupDim(loop.getPosition());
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

/// Moves the weight to the right, and views of both factors into their maps.
/// `structured`, which may be null, is the best choice of a weight.
static void foldOperands(Contraction &contraction, Value structured) {
  auto rank = [&](Access access) {
    return std::pair(access.tensor == structured, isStored(access.tensor));
  };
  if (contraction.input.map.isProjectedPermutation(
          /*allowZeroInResults=*/true) &&
      rank(contraction.input) > rank(contraction.weight))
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

namespace {
struct RaiseMatmulsPass : asp::impl::RaiseMatmulsPassBase<RaiseMatmulsPass> {
  using Base::Base;
  void runOnOperation() override;

private:
  LogicalResult raiseContraction(linalg::LinalgOp op,
                                 const std::optional<Promise> &promise,
                                 SymbolTableCollection &symbols);
  void raise(linalg::LinalgOp op, SymbolTableCollection &symbols);
};
} // namespace

LogicalResult
RaiseMatmulsPass::raiseContraction(linalg::LinalgOp op,
                                   const std::optional<Promise> &promise,
                                   SymbolTableCollection &symbols) {
  if (!isFloatReduction(op))
    return failure();
  std::optional<std::pair<Factor, Factor>> factors = matchFactors(op);
  if (!factors)
    return failure();
  auto &[lhs, rhs] = *factors;
  if (rhs.hasWindows())
    std::swap(lhs, rhs);
  Access init = {op.getDpsInits().front(), op.getIndexingMapsArray().back()};
  Contraction contraction = {{{}, lhs.getMap()}, {{}, rhs.getMap()}, init};
  if (!contraction.sharesEveryLoop())
    return failure();

  // Only a product of `f64` operands is summed in `f64`.
  Type sumType = init.getType().getElementType();
  Type factorType = sumType.isF64() ? sumType : lhs.scalar.getType();
  if (lhs.hasWindows() &&
      (rhs.hasWindows() || !lhs.isStoredAs(factorType) ||
       lhs.getMap() != lhs.inputs.front().map ||
       failed(matchWindows(lhs.getMap(), rhs.getMap(), init.map))))
    return failure();
  IRRewriter rewriter(op);
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  contraction.input = materialise(builder, lhs, factorType);
  contraction.weight = materialise(builder, rhs, factorType);
  if (quantizers)
    raiseQuantizers(rewriter, contraction.input.tensor,
                    contraction.weight.tensor, symbols);
  foldOperands(contraction, promise ? promise->operand.tensor : Value());

  Value empty = createEmptyLike(builder, init.tensor, sumType);
  Access output = dropConstantIndices(builder, {empty, init.map});
  Access sum = {
      createProduct(builder, contraction.input, contraction.weight, output),
      output.map};
  if (auto product = sum.tensor.getDefiningOp<MaskedMatmulOp>();
      product && promise && isSameElement(contraction.weight, promise->operand))
    promise->recordOn(product);
  if (!isZeroTensor(init.tensor) || sum.getType() != init.getType())
    sum = createGeneric(
        builder, {sum, init}, {empty, init.map}, [&](ValueRange args) {
          return arith::AddFOp::create(builder, args[0], args[1]);
        });
  rewriter.replaceOp(op, sum.tensor);
  return success();
}

/// Raises `op` if it is a contraction once a structured operand is dense.
void RaiseMatmulsPass::raise(linalg::LinalgOp op,
                             SymbolTableCollection &symbols) {
  for (OpOperand *operand : op.getDpsInputOperands()) {
    Value encoded = operand->get();
    std::optional<Structure> structure = Structure::get(encoded.getType());
    if (!structure)
      continue;
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    operand->set(dropEncoding(builder, encoded));
    Promise promise = {{operand->get(), op.getMatchingIndexingMap(operand)},
                       *structure};
    if (failed(raiseContraction(op, promise, symbols)))
      operand->set(encoded);
    return;
  }
  (void)raiseContraction(op, /*promise=*/std::nullopt, symbols);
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

void RaiseMatmulsPass::runOnOperation() {
  IRRewriter rewriter(&getContext());
  ModuleOp module = getOperation();
  raiseGlobals(rewriter, module);
  SymbolTableCollection symbols;
  module.walk([&](linalg::LinalgOp op) { raise(op, symbols); });
  module.walk<WalkOrder::PostOrder, ReverseIterator>(
      [&](Operation *op) { (void)eraseIfUnused(rewriter, op); });
  promoteConstants(rewriter, module);
  finishConvolutions(rewriter, module);
}
