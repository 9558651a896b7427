//===- Access.cpp - Tensors as seen from a loop nest ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

/// A map from the loops of `nest` to `results`.
static AffineMap withResults(AffineMap nest, ArrayRef<AffineExpr> results) {
  return AffineMap::get(nest.getNumDims(), /*symbolCount=*/0, results,
                        nest.getContext());
}

Access Access::getIdentity(Value tensor) {
  return {tensor, AffineMap::getMultiDimIdentityMap(
                      cast<RankedTensorType>(tensor.getType()).getRank(),
                      tensor.getContext())};
}

Access Access::getBroadcast(Value tensor, AffineMap loops) {
  int64_t rank = cast<RankedTensorType>(tensor.getType()).getRank();
  return {tensor, withResults(loops, loops.getResults().take_back(rank))};
}

AffineMap Access::getCanonicalMap() const {
  SmallVector<AffineExpr> indices(map.getResults());
  for (auto [index, size] : llvm::zip_equal(indices, getType().getShape()))
    if (size == 1)
      index = getAffineConstantExpr(0, map.getContext());
  return withResults(map, indices);
}

//===----------------------------------------------------------------------===//
// Reading IR
//===----------------------------------------------------------------------===//

bool asp::hasSimpleAccesses(linalg::LinalgOp op, bool allowWindows) {
  if (!op.hasPureTensorSemantics() || op.hasIndexSemantics() ||
      !isMemoryEffectFree(op))
    return false;
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    auto type = dyn_cast<RankedTensorType>(operand.get().getType());
    if (!type)
      return op.isScalar(&operand);
    if (type.getEncoding())
      return false;
    llvm::SmallDenseSet<AffineExpr> loops;
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [index, size] :
         llvm::zip_equal(map.getResults(), type.getShape())) {
      if (allowWindows && op.isDpsInput(&operand) &&
          index.getKind() == AffineExprKind::Add)
        continue;
      if (isa<AffineDimExpr>(index) ? !loops.insert(index).second
                                    : index != 0 || size != 1)
        return false;
    }
    return true;
  });
}

linalg::LinalgOp asp::getElementwiseProducer(Value tensor) {
  auto op = tensor.getDefiningOp<linalg::LinalgOp>();
  if (op && op.getNumReductionLoops() == 0 && hasSimpleAccesses(op) &&
      getUnusedDimsBitVector(
          op.getIndexingMapMatchingResult(cast<OpResult>(tensor)))
          .none())
    return op;
  return {};
}

AffineMap asp::getProducerLoops(AffineMap outputMap, AffineMap map,
                                AffineExpr summedLoop) {
  SmallVector<AffineExpr> loops(outputMap.getNumDims(), summedLoop);
  for (auto [written, read] :
       llvm::zip_equal(outputMap.getResults(), map.getResults()))
    if (auto loop = dyn_cast<AffineDimExpr>(written))
      loops[loop.getPosition()] = read;
  return withResults(map, loops);
}

std::optional<Access> asp::getCopySource(Access access) {
  linalg::LinalgOp op = getElementwiseProducer(access.tensor);
  if (!op)
    return std::nullopt;
  auto result = cast<OpResult>(access.tensor);
  auto yielded = dyn_cast<BlockArgument>(
      op.getBlock()->getTerminator()->getOperand(result.getResultNumber()));
  if (!yielded || yielded.getOwner() != op.getBlock())
    return std::nullopt;
  OpOperand *source = op.getMatchingOpOperand(yielded);
  if (op.isScalar(source))
    return std::nullopt;
  AffineMap loops =
      getProducerLoops(op.getIndexingMapMatchingResult(result), access.map);
  return Access{source->get(),
                op.getMatchingIndexingMap(source).compose(loops)};
}

/// The dimension of `shape` that holds all elements of each group, if every
/// group has one.
static std::optional<SmallVector<int64_t>>
getMainDimensions(ArrayRef<ReassociationIndices> groups,
                  ArrayRef<int64_t> shape) {
  auto isWide = [&](int64_t dimension) { return shape[dimension] != 1; };
  SmallVector<int64_t> dimensions;
  for (const ReassociationIndices &group : groups) {
    if (llvm::count_if(group, isWide) > 1)
      return std::nullopt;
    const int64_t *wide = llvm::find_if(group, isWide);
    dimensions.push_back(wide == group.end() ? group.back() : *wide);
  }
  return dimensions;
}

std::optional<Access> asp::getViewSource(Access access) {
  if (auto expand = access.tensor.getDefiningOp<tensor::ExpandShapeOp>()) {
    auto dimensions = getMainDimensions(expand.getReassociationIndices(),
                                        expand.getResultType().getShape());
    if (!dimensions)
      return std::nullopt;
    return Access{
        expand.getSrc(),
        access.map.getSubMap(llvm::to_vector_of<unsigned>(*dimensions))};
  }
  if (auto collapse = access.tensor.getDefiningOp<tensor::CollapseShapeOp>()) {
    RankedTensorType type = collapse.getSrcType();
    auto dimensions =
        getMainDimensions(collapse.getReassociationIndices(), type.getShape());
    if (!dimensions)
      return std::nullopt;
    SmallVector<AffineExpr> indices(
        type.getRank(), getAffineConstantExpr(0, type.getContext()));
    for (auto [dimension, index] :
         llvm::zip_equal(*dimensions, access.map.getResults()))
      indices[dimension] = index;
    return Access{collapse.getSrc(), withResults(access.map, indices)};
  }
  return getCopySource(access);
}

Access asp::skipViews(Access access) {
  while (std::optional<Access> source = getViewSource(access))
    access = *source;
  return access;
}

Access asp::skipCopies(Access access, function_ref<bool(Access)> isUsable) {
  for (std::optional<Access> source = getCopySource(access);
       source && isUsable(*source); source = getCopySource(access))
    access = *source;
  return access;
}

bool asp::isSameElement(Access lhs, Access rhs) {
  lhs = skipViews(lhs);
  rhs = skipViews(rhs);
  return lhs.tensor == rhs.tensor &&
         lhs.getCanonicalMap() == rhs.getCanonicalMap();
}

bool asp::isZeroTensor(Value tensor) {
  Value value = skipViews(Access::getIdentity(tensor)).tensor;
  if (auto splat = value.getDefiningOp<tensor::SplatOp>()) {
    value = splat.getInput();
  } else if (auto fill = value.getDefiningOp<linalg::FillOp>()) {
    value = fill.getInputs().front();
  } else if (linalg::LinalgOp op = getElementwiseProducer(value)) {
    value = op.getBlock()->getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber());
    auto argument = dyn_cast<BlockArgument>(value);
    if (argument && argument.getOwner() == op.getBlock())
      value = op.getMatchingOpOperand(argument)->get();
  }
  return matchPattern(value, m_AnyZeroFloat());
}

Operation *asp::getOnlyDataUser(Value tensor) {
  auto users = llvm::make_filter_range(tensor.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  return llvm::hasSingleElement(users) ? *users.begin() : nullptr;
}

//===----------------------------------------------------------------------===//
// Writing IR
//===----------------------------------------------------------------------===//

Value asp::createEmptyLike(ImplicitLocOpBuilder &builder, Value tensor,
                           Type elementType) {
  // Asking the destination leaves the op that fills it free to be erased.
  if (auto op = tensor.getDefiningOp<DestinationStyleOpInterface>())
    tensor = op.getTiedOpOperand(cast<OpResult>(tensor))->get();
  auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
  if (empty && empty.getType().getElementType() == elementType)
    return empty;
  return tensor::EmptyOp::create(
      builder,
      empty ? empty.getMixedSizes()
            : tensor::getMixedSizes(builder, builder.getLoc(), tensor),
      elementType);
}

OpFoldResult asp::getLoopSize(ImplicitLocOpBuilder &builder,
                              ArrayRef<Access> accesses, AffineExpr loop) {
  for (Access access : accesses)
    if (std::optional<unsigned> dimension = access.map.getResultPosition(loop))
      return tensor::getMixedSize(builder, builder.getLoc(), access.tensor,
                                  *dimension);
  llvm_unreachable("no access uses the loop");
}

Access asp::createEmpty(ImplicitLocOpBuilder &builder,
                        ArrayRef<Access> accesses, AffineMap map,
                        Type elementType) {
  auto sizes = llvm::map_to_vector(map.getResults(), [&](AffineExpr index) {
    return isa<AffineDimExpr>(index) ? getLoopSize(builder, accesses, index)
                                     : builder.getIndexAttr(1);
  });
  return {tensor::EmptyOp::create(builder, sizes, elementType), map};
}

Access asp::createFilled(ImplicitLocOpBuilder &builder, Access output,
                         double value) {
  Type type = output.getType().getElementType();
  Value scalar = type.isInteger()
                     ? arith::ConstantIntOp::create(builder, type,
                                                    static_cast<int64_t>(value))
                     : arith::ConstantOp::create(
                           builder, builder.getFloatAttr(type, value));
  return {linalg::FillOp::create(builder, scalar, output.tensor).getResult(0),
          output.map};
}

Access asp::convertElements(ImplicitLocOpBuilder &builder, Access access,
                            Type type) {
  if (access.getType().getElementType() == type)
    return access;
  Access converted = createGeneric(
      builder, Access::getIdentity(access.tensor),
      Access::getIdentity(createEmptyLike(builder, access.tensor, type)),
      [&](ValueRange elements) {
        return convertFloat(builder, elements[0], type);
      });
  return {converted.tensor, access.map};
}

Value asp::convertFloat(ImplicitLocOpBuilder &builder, Value value, Type type) {
  return convertScalarToDtype(builder, builder.getLoc(), value, type,
                              /*isUnsignedCast=*/false);
}

Access asp::dropConstantIndices(ImplicitLocOpBuilder &builder, Access access) {
  SmallVector<AffineExpr> indices;
  SmallVector<ReassociationIndices> groups(1);
  for (auto [dimension, index] : llvm::enumerate(access.map.getResults())) {
    if (!isa<AffineConstantExpr>(index)) {
      if (!indices.empty())
        groups.emplace_back();
      indices.push_back(index);
    }
    groups.back().push_back(dimension);
  }
  if (indices.size() == access.map.getNumResults())
    return access;
  groups.resize(indices.size());
  return {tensor::CollapseShapeOp::create(builder, access.tensor, groups),
          withResults(access.map, indices)};
}

Access asp::createGeneric(ImplicitLocOpBuilder &builder,
                          ArrayRef<Access> inputs, Access output,
                          function_ref<Value(ValueRange)> payload) {
  SmallVector<Value> results = createGeneric(
      builder, inputs, ArrayRef(output), [&](ValueRange elements) {
        return SmallVector<Value>{payload(elements)};
      });
  return {results.front(), output.map};
}

SmallVector<Value>
asp::createGeneric(ImplicitLocOpBuilder &builder, ArrayRef<Access> inputs,
                   ArrayRef<Access> outputs,
                   function_ref<SmallVector<Value>(ValueRange)> payload) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (Access access : llvm::concat<const Access>(inputs, outputs)) {
    tensors.push_back(access.tensor);
    maps.push_back(access.map);
  }
  ValueRange inits = ValueRange(tensors).take_back(outputs.size());
  maps = compressUnusedDims(maps);

  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    iterators.push_back(maps.back().isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);

  auto op = linalg::GenericOp::create(
      builder, inits.getTypes(), ValueRange(tensors).drop_back(inits.size()),
      inits, maps, iterators,
      [&](OpBuilder &nested, Location, ValueRange elements) {
        OpBuilder::InsertionGuard guard(builder);
        builder.setInsertionPointToEnd(nested.getInsertionBlock());
        linalg::YieldOp::create(builder, payload(elements));
      });
  return op.getResults();
}

LogicalResult asp::eraseIfUnused(RewriterBase &rewriter, Operation *op) {
  if (!llvm::all_of(op->getUsers(), llvm::IsaPred<tensor::DimOp>) ||
      op->getNumResults() == 0 || !wouldOpBeTriviallyDead(op))
    return failure();
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    rewriter.replaceOp(op, destinationStyle.getDpsInits());
  else if (op->use_empty())
    rewriter.eraseOp(op);
  else
    return failure();
  return success();
}
