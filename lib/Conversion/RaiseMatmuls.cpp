//===- RaiseMatmuls.cpp - Contractions to asp.masked_matmul ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Access.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Iterators.h"

namespace mlir::asp {
#define GEN_PASS_DEF_RAISEMATMULSPASS
#include "sparse-opt/Conversion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// `init + Σ input * weight`, with both factors converted to `factorType`.
struct Contraction {
  Access input, weight, init;
  Type factorType;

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

/// The input tensor of `op` that `factor` is an element of, up to precision.
static std::optional<Access> matchFactor(linalg::LinalgOp op, Value factor) {
  if (auto extension = factor.getDefiningOp<arith::ExtFOp>())
    factor = extension.getIn();
  else if (auto truncation = factor.getDefiningOp<arith::TruncFOp>();
           truncation && !truncation.getRoundingmode())
    factor = truncation.getIn();
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.getMatchingBlockArgument(input) == factor && !op.isScalar(input))
      return Access{input->get(), op.getMatchingIndexingMap(input)};
  return std::nullopt;
}

static std::optional<Contraction> matchContraction(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || op.getNumReductionLoops() == 0 ||
      !hasSimpleAccesses(op) || !isMemoryEffectFree(op))
    return std::nullopt;
  std::optional<std::pair<Value, Value>> factors = matchMultiplyAdd(op);
  if (!factors)
    return std::nullopt;
  std::optional<Access> lhs = matchFactor(op, factors->first),
                        rhs = matchFactor(op, factors->second);
  // A sum of squares is a step of a normalisation rather than a product.
  if (!lhs || !rhs || isSameElement(*lhs, *rhs))
    return std::nullopt;

  OpOperand *init = op.getDpsInitOperand(0);
  Contraction contraction = {*lhs,
                             *rhs,
                             {init->get(), op.getMatchingIndexingMap(init)},
                             factors->first.getType()};
  Type sumType = getElementTypeOrSelf(init->get());
  if (!isa<FloatType>(sumType) || sumType.getIntOrFloatBitWidth() > 64 ||
      !contraction.sharesEveryLoop())
    return std::nullopt;
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
    if (linalg::isParallelIterator(iterator) != contraction.init.uses(loop))
      return std::nullopt;
  // Only a product of `f64` operands is summed in `f64`.
  if (sumType.isF64())
    contraction.factorType = sumType;
  return contraction;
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
  if (isStored(contraction.input.tensor) &&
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

/// Gives both factors one element type, if possible the one that they have.
static void unifyTypes(ImplicitLocOpBuilder &builder,
                       Contraction &contraction) {
  Type type = contraction.factorType;
  Type inputType = contraction.input.getType().getElementType();
  if (inputType == contraction.weight.getType().getElementType() &&
      inputType.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth() &&
      !type.isF64())
    return;
  for (Access *factor : {&contraction.input, &contraction.weight})
    if (factor->getType().getElementType() != type)
      factor->tensor =
          createGeneric(builder, Access::getIdentity(factor->tensor),
                        Access::getIdentity(
                            createEmptyLike(builder, factor->tensor, type)),
                        [&](ValueRange args) {
                          return convertFloat(builder, args[0], type);
                        })
              .tensor;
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
  std::optional<Contraction> contraction = matchContraction(op);
  if (!contraction)
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  foldOperands(*contraction);
  unifyTypes(builder, *contraction);

  Access init = contraction->init;
  Value empty =
      createEmptyLike(builder, init.tensor, init.getType().getElementType());
  Access output = dropConstantIndices(builder, {empty, init.map});
  Access sum = {
      createProduct(builder, contraction->input, contraction->weight, output),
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

namespace {
struct RaiseMatmulsPass : asp::impl::RaiseMatmulsPassBase<RaiseMatmulsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    ModuleOp module = getOperation();
    module.walk([&](linalg::LinalgOp op) { raiseContraction(rewriter, op); });
    module.walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) { (void)eraseIfUnused(rewriter, op); });
    promoteConstants(rewriter, module);
  }
};
} // namespace
