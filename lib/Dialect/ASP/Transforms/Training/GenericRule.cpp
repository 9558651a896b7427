//===- GenericRule.cpp - Differentiates linalg.generic --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The payload is differentiated once, into a scratch block. That gives a term
// for each element that an iteration reads. What remains is to add up, for each
// element of an operand, the terms of the iterations that read it.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

/// Whether `access` reaches every element, with a loop for each dimension whose
/// size is not one.
static bool isProjection(Access access) {
  return access.map.dropZeroResults().isProjectedPermutation() &&
         llvm::all_of(
             llvm::zip(access.map.getResults(), access.getType().getShape()),
             [](auto dimension) {
               auto [index, size] = dimension;
               return isa<AffineDimExpr>(index) || size == 1;
             });
}

/// Merges dimensions of `tensor` into groups of the given lengths.
static Value collapse(ImplicitLocOpBuilder &builder, Value tensor,
                      ArrayRef<int64_t> lengths) {
  SmallVector<ReassociationIndices> groups;
  int64_t first = 0;
  for (int64_t length : lengths) {
    groups.push_back(llvm::to_vector<2>(llvm::seq(first, first + length)));
    first += length;
  }
  return builder.createOrFold<tensor::CollapseShapeOp>(tensor, groups);
}

/// Gives the elements of `matrix` the shape of `like`.
static Value reshapeLike(ImplicitLocOpBuilder &builder, Value matrix,
                         TypedValue<RankedTensorType> like) {
  RankedTensorType type = like.getType();
  if (type.getRank() == 0)
    return collapse(builder, matrix, {});
  SmallVector<ReassociationIndices> groups = {
      llvm::to_vector<2>(llvm::seq(type.getRank()))};
  Value flat = builder.createOrFold<tensor::CastOp>(
      tensor::CollapseShapeOp::inferCollapsedType(type, groups),
      collapse(builder, matrix, 2));
  return builder.createOrFold<tensor::ExpandShapeOp>(
      type, flat, groups,
      tensor::getMixedSizes(builder, builder.getLoc(), like));
}

namespace {
class GenericRule {
public:
  GenericRule(ImplicitLocOpBuilder &builder, linalg::GenericOp op,
              Gradients &gradients)
      : builder(builder), op(op), gradients(gradients),
        allLoops(builder.getMultiDimIdentityMap(op.getNumLoops())),
        scratchBuilder(op.getLoc(), op.getContext()) {
    scratchBuilder.setInsertionPointToEnd(&scratch);
  }

  LogicalResult run();

private:
  LogicalResult verify();
  Scalar addInput(Access access);
  void copyPayload();
  LogicalResult seed(OpResult result, Gradients &inner);
  LogicalResult seedReduction(OpResult result, Scalar gradient,
                              Gradients &inner);

  llvm::SmallBitVector getLoopsOf(ValueRange values);
  Value evaluate(Value value, IRMapping &mapping,
                 const llvm::SmallBitVector &dropped);
  Access buildTerms(Value term, AffineMap map);
  Value buildScatter(tensor::ExtractOp gather, Value term);

  ImplicitLocOpBuilder &builder;
  linalg::GenericOp op;
  Gradients &gradients;
  AffineMap allLoops;

  /// Holds a copy of the payload, then its gradients. Each argument is an
  /// element of one of `inputs`.
  Block scratch;
  ImplicitLocOpBuilder scratchBuilder;
  SmallVector<Access> inputs;
  IRMapping copies;
  /// The reads in `scratch` that need a gradient.
  SmallVector<BlockArgument> reads;
  SmallVector<tensor::ExtractOp> gathers;
  /// The terms that some tensor holds already.
  DenseMap<Value, Access> stored;
};
} // namespace

LogicalResult GenericRule::verify() {
  if (!op.hasPureTensorSemantics())
    return refuse(op) << ": it works on buffers";
  for (OpOperand &operand : op->getOpOperands()) {
    Access access = {operand.get(), op.getMatchingIndexingMap(&operand)};
    bool isKnown = true;
    if (op.isDpsInit(&operand))
      isKnown =
          isProjection(access) && getUnusedDimsBitVector(access.map).count() ==
                                      op.getNumReductionLoops();
    else if (gradients.isNeeded(operand.get()))
      isKnown = !op.isScalar(&operand) && isWindowed(access.map);
    if (!isKnown)
      return refuse(op) << ": it indexes operand #"
                        << operand.getOperandNumber() << " by "
                        << AffineMapAttr::get(access.map);
  }
  bool capturesOnlyTables = true;
  visitUsedValuesDefinedAbove(op.getRegion(), [&](OpOperand *use) {
    capturesOnlyTables &= !gradients.isNeeded(use->get()) ||
                          isa<tensor::DimOp>(use->getOwner()) ||
                          (isa<tensor::ExtractOp>(use->getOwner()) &&
                           use->getOwner()->getBlock() == op.getBody());
  });
  if (!capturesOnlyTables)
    return refuse(op) << ": its payload captures a value that needs a gradient";
  return success();
}

Scalar GenericRule::addInput(Access access) {
  inputs.push_back(access);
  Value element =
      scratch.addArgument(access.getType().getElementType(), op.getLoc());
  stored[element] = access;
  return {scratchBuilder, element};
}

void GenericRule::copyPayload() {
  for (OpOperand &operand : op->getOpOperands()) {
    Value element = operand.get();
    if (!op.isScalar(&operand)) {
      element = addInput({operand.get(), op.getMatchingIndexingMap(&operand)});
      if (gradients.isNeeded(operand.get()) &&
          (op.isDpsInput(&operand) || op.isAllParallelLoops()))
        reads.push_back(cast<BlockArgument>(element));
    }
    copies.map(op.getMatchingBlockArgument(&operand), element);
  }
  for (Operation &step : op.getBody()->without_terminator()) {
    auto gather =
        dyn_cast<tensor::ExtractOp>(scratchBuilder.clone(step, copies));
    if (gather && gradients.isNeeded(gather.getTensor()))
      gathers.push_back(gather);
  }
}

LogicalResult GenericRule::seed(OpResult result, Gradients &inner) {
  Scalar gradient = addInput(
      {gradients.get(result), op.getIndexingMapMatchingResult(result)});
  if (!op.isAllParallelLoops())
    return seedReduction(result, gradient, inner);
  inner.add(scratchBuilder,
            copies.lookupOrDefault(op.getBody()->getTerminator()->getOperand(
                result.getResultNumber())),
            gradient);
  return success();
}

LogicalResult GenericRule::seedReduction(OpResult result, Scalar gradient,
                                         Gradients &inner) {
  OpOperand *init = op.getDpsInitOperand(result.getResultNumber());
  auto getCombiner = [&](BlockArgument carried) -> Operation * {
    Operation *user = carried.hasOneUse() ? *carried.user_begin() : nullptr;
    Value next =
        op.getMatchingYieldValue(op.getMatchingOpOperand(carried))->get();
    return user && next.getDefiningOp() == user && next.hasOneUse() ? user
                                                                    : nullptr;
  };
  BlockArgument carried = op.getMatchingBlockArgument(init);
  Operation *combiner = getCombiner(carried);
  bool isSum = isa_and_present<arith::AddFOp>(combiner);
  bool isExtremum =
      isa_and_present<arith::MaximumFOp, arith::MaxNumFOp, arith::MinimumFOp,
                      arith::MinNumFOp>(combiner);
  bool isKnown = isSum || (isExtremum && !gradients.isNeeded(init->get()));
  if (!isKnown || !llvm::all_of(op.getRegionOutputArgs(), getCombiner))
    return refuse(op)
           << ": its reduction is not a sum, or a maximum or minimum "
              "from a constant";

  Scalar term(scratchBuilder, copies.lookupOrDefault(combiner->getOperand(
                                  combiner->getOperand(0) == carried ? 1 : 0)));
  if (isSum) {
    gradients.add(builder, init->get(), gradients.get(result));
    inner.add(scratchBuilder, term, gradient);
    return success();
  }

  // The elements that tie for the extremum share its gradient.
  AffineMap map = op.getMatchingIndexingMap(init);
  Value wins = term.equals(addInput({result, map}));
  Scalar count = addInput(buildTerms(term.constant(1).where(wins), map));
  inner.add(scratchBuilder, term, (gradient / count).where(wins));
  return success();
}

/// The loops that any of `values`, which are in `scratch`, depends on.
llvm::SmallBitVector GenericRule::getLoopsOf(ValueRange values) {
  llvm::SmallBitVector loops(op.getNumLoops());
  SetVector<Value> slice(values.begin(), values.end());
  for (size_t i = 0; i < slice.size(); ++i) {
    Value value = slice[i];
    if (value.getParentBlock() != &scratch)
      continue;
    if (auto element = dyn_cast<BlockArgument>(value))
      loops |= ~getUnusedDimsBitVector(inputs[element.getArgNumber()].map);
    else if (auto index = value.getDefiningOp<linalg::IndexOp>())
      loops.set(index.getDim());
    else
      value.getDefiningOp()->walk(
          [&](Operation *step) { slice.insert_range(step->getOperands()); });
  }
  return loops;
}

/// Copies what computes `value` from `scratch` to a payload that lacks the
/// `dropped` loops.
Value GenericRule::evaluate(Value value, IRMapping &mapping,
                            const llvm::SmallBitVector &dropped) {
  if (value.getParentBlock() != &scratch || mapping.contains(value))
    return mapping.lookupOrDefault(value);
  value.getDefiningOp()->walk([&](Operation *step) {
    for (Value operand : step->getOperands())
      evaluate(operand, mapping, dropped);
  });
  Operation *copy = builder.clone(*value.getDefiningOp(), mapping);
  if (auto index = dyn_cast<linalg::IndexOp>(copy))
    index.setDim(llvm::count_if(llvm::seq(index.getDim()),
                                [&](uint64_t loop) { return !dropped[loop]; }));
  return mapping.lookup(value);
}

/// Builds the tensor that `map` indexes: `term`, summed over the other loops.
Access GenericRule::buildTerms(Value term, AffineMap map) {
  bool isSum = getUnusedDimsBitVector(map).any();
  Type type = term.getType();
  if (auto known = stored.find(term);
      known != stored.end() &&
      getUnusedDimsBitVector(known->second.map).none() &&
      isProjection(known->second)) {
    if (known->second.map == map)
      return known->second;
    auto copy = [](ArrayRef<Scalar> x) { return x[0]; };
    return (isSum ? createSum : createMap)(builder, known->second, map, type,
                                           copy);
  }

  Access output =
      createEmpty(builder, inputs, map, isSum ? getWideType(type) : type);
  if (isSum)
    output = createFilled(builder, output, 0);
  output = createGeneric(builder, inputs, output, [&](ValueRange elements) {
    IRMapping mapping;
    mapping.map(scratch.getArguments(), elements.drop_back());
    Scalar value(builder, evaluate(term, mapping,
                                   llvm::SmallBitVector(op.getNumLoops())));
    Scalar sum(builder, elements.back());
    return isSum ? sum + value.to(sum.getType()) : value;
  });
  if (!isSum)
    stored[term] = output;
  return convertElements(builder, output, type);
}

/// Sees the table as a matrix, whose columns are the last dimensions that the
/// gather copies whole.
Value GenericRule::buildScatter(tensor::ExtractOp gather, Value term) {
  TypedValue<RankedTensorType> table = gather.getTensor();
  ValueRange rowIndices = gather.getIndices();
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  llvm::SmallBitVector isColumn(op.getNumLoops());
  SmallVector<AffineExpr> columns;
  int64_t numColumns = 1;
  for (; !rowIndices.empty(); rowIndices = rowIndices.drop_back()) {
    auto index = rowIndices.back().getDefiningOp<linalg::IndexOp>();
    int64_t size = table.getType().getDimSize(rowIndices.size() - 1);
    if (!index || ShapedType::isDynamic(size) ||
        ranges[index.getDim()] != size ||
        getLoopsOf(rowIndices.drop_back()).test(index.getDim()))
      break;
    isColumn.set(index.getDim());
    columns.insert(columns.begin(), builder.getAffineDimExpr(index.getDim()));
    numColumns *= size;
  }

  // A dimension of size one stands for an empty list of loops.
  auto getMap = [&](ArrayRef<AffineExpr> loops) {
    AffineExpr zero = builder.getAffineConstantExpr(0);
    return AffineMap::get(op.getNumLoops(), 0, loops.empty() ? zero : loops,
                          op.getContext());
  };
  AffineMap rowMap = getMap(allLoops.dropResults(isColumn).getResults());
  AffineMap columnMap = getMap(columns);

  SmallVector<Access> rowInputs;
  SmallVector<Value> rowElements;
  for (auto [input, element] : llvm::zip_equal(inputs, scratch.getArguments()))
    if (!isColumn.anyCommon(~getUnusedDimsBitVector(input.map))) {
      rowInputs.push_back(input);
      rowElements.push_back(element);
    }
  SmallVector<Value> sizes;
  Value numRows = arith::ConstantIndexOp::create(builder, 1);
  for (size_t dimension : llvm::seq(rowIndices.size())) {
    sizes.push_back(builder.createOrFold<tensor::DimOp>(table, dimension));
    numRows = builder.createOrFold<arith::MulIOp>(sizes.back(), numRows);
  }
  Access rows = createGeneric(
      builder, rowInputs,
      createEmpty(builder, inputs, rowMap, builder.getI64Type()),
      [&](ValueRange elements) {
        IRMapping mapping;
        mapping.map(rowElements, elements.drop_back());
        Value row = arith::ConstantIndexOp::create(builder, 0);
        for (auto [index, size] : llvm::zip_equal(rowIndices, sizes))
          row = builder.createOrFold<arith::AddIOp>(
              evaluate(index, mapping, isColumn),
              builder.createOrFold<arith::MulIOp>(row, size));
        return arith::IndexCastOp::create(builder, builder.getI64Type(), row);
      });

  Type type = getWideType(term.getType());
  Access updates = convertElements(
      builder,
      buildTerms(term, concatAffineMaps({rowMap, columnMap}, op.getContext())),
      type);
  Value init = tensor::EmptyOp::create(
      builder, {getAsOpFoldResult(numRows), builder.getIndexAttr(numColumns)},
      type);
  Value matrix = ScatterAddOp::create(
      builder, init.getType(),
      collapse(builder, updates.tensor,
               {rowMap.getNumResults(), columnMap.getNumResults()}),
      collapse(builder, rows.tensor, rowMap.getNumResults()), init);
  return reshapeLike(
      builder,
      convertElements(builder, Access::getIdentity(matrix), term.getType())
          .tensor,
      table);
}

LogicalResult GenericRule::run() {
  if (failed(verify()))
    return failure();
  copyPayload();
  SmallVector<Operation *> payload(llvm::make_pointer_range(scratch));
  SmallVector<Value> sources(reads.begin(), reads.end());
  llvm::append_range(sources, gathers);
  Gradients inner(scratch, sources);
  for (OpResult result : op.getResults())
    if (gradients.get(result) && failed(seed(result, inner)))
      return failure();
  if (failed(differentiate(scratchBuilder, payload, inner)))
    return failure();

  // Whole tensors come first, so that a bias can be summed from one of them.
  std::ranges::sort(reads, {}, [&](BlockArgument read) {
    unsigned number = read.getArgNumber();
    return std::pair(getUnusedDimsBitVector(inputs[number].map).any(), number);
  });
  for (BlockArgument read : reads) {
    Value term = inner.get(read);
    if (!term)
      continue;
    Access input = inputs[read.getArgNumber()];
    gradients.add(
        builder, input.tensor,
        isProjection(input)
            ? buildTerms(term, input.map).tensor
            : foldWindows(builder, input, buildTerms(term, allLoops)));
  }
  for (tensor::ExtractOp gather : gathers)
    if (Value term = inner.get(gather))
      gradients.add(builder, gather.getTensor(), buildScatter(gather, term));
  return success();
}

static LogicalResult differentiateGeneric(ImplicitLocOpBuilder &builder,
                                          linalg::GenericOp op,
                                          Gradients &gradients) {
  return GenericRule(builder, op, gradients).run();
}

void asp::registerGenericRule(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, linalg::LinalgDialect *) {
    linalg::GenericOp::attachInterface<
        RuleModel<linalg::GenericOp, differentiateGeneric>>(*context);
  });
}
