//===- ComputeOps.cpp - Products, norms and attention ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Verifiers.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

/// The loops that `map` indexes with.
static llvm::SmallBitVector getUsedLoops(AffineMap map) {
  return ~getUnusedDimsBitVector(map);
}

/// Checks that all static dimensions that a loop indexes have one size.
/// Upstream's check gives up on every loop as soon as one is dynamic.
static LogicalResult verifySizes(Operation *op, ArrayRef<AffineMap> maps) {
  DenseMap<AffineExpr, int64_t> sizes = {
      {getAffineConstantExpr(0, op->getContext()), 1}};
  for (auto [operand, map] : llvm::enumerate(maps)) {
    ArrayRef<int64_t> shape =
        cast<ShapedType>(op->getOperand(operand).getType()).getShape();
    if (shape.size() != map.getNumResults())
      return op->emitOpError("needs indexing map #")
             << operand << " to have " << shape.size() << " results";
    for (auto [dimension, size, index] :
         llvm::enumerate(shape, map.getResults())) {
      if (ShapedType::isDynamic(size) || isa<AffineBinaryOpExpr>(index))
        continue;
      int64_t expected = sizes.try_emplace(index, size).first->second;
      if (size != expected)
        return op->emitOpError("needs dimension ")
               << dimension << " of operand #" << operand << " to be "
               << expected << ", but got " << size;
    }
  }
  return success();
}

LogicalResult
asp::verifyProjections(IndexingMapOpInterface op,
                       function_ref<bool(unsigned operand)> mayIndexWithZero,
                       bool mayHaveWindows) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (maps.size() != op->getNumOperands())
    return op->emitOpError("needs an indexing map for each of its ")
           << op->getNumOperands() << " operands, but got " << maps.size();
  for (auto [index, map] : llvm::enumerate(maps))
    if (map.getNumDims() != maps.front().getNumDims() ||
        ((index != 0 || !mayHaveWindows) &&
         !map.isProjectedPermutation(mayIndexWithZero(index))))
      return op->emitOpError("needs indexing map #")
             << index << " to be a projected permutation of "
             << maps.front().getNumDims() << " loops";
  return verifySizes(op, maps);
}

//===----------------------------------------------------------------------===//
// MaskedMatmulOp
//===----------------------------------------------------------------------===//

void MaskedMatmulOp::build(OpBuilder &builder, OperationState &state,
                           Value input, Value weight, Value init,
                           ArrayRef<AffineMap> maps) {
  build(builder, state, init.getType(), input, weight, /*mask=*/Value(),
        /*extras=*/ValueRange(), init, builder.getAffineMapArrayAttr(maps),
        PatternAttr::getDense(builder.getContext()),
        /*group_dim=*/IntegerAttr(), /*schedule=*/Attribute());
}

bool MaskedMatmulOp::isQuantized() {
  return isa<IntegerType, Float8E4M3FNType>(getElementTypeOrSelf(getInput()));
}

Type MaskedMatmulOp::getAccumulatorType() {
  if (getElementTypeOrSelf(getInput()).isInteger())
    return IntegerType::get(getContext(), 32);
  if (getElementTypeOrSelf(getInput()).isF64())
    return Float64Type::get(getContext());
  return Float32Type::get(getContext());
}

MatmulLoops MaskedMatmulOp::classifyLoops() {
  llvm::SmallBitVector input = getUsedLoops(getInputMap()),
                       weight = getUsedLoops(getWeightMap()),
                       result = getUsedLoops(getResultMap());
  auto list = [](const llvm::SmallBitVector &loops) {
    return llvm::to_vector_of<unsigned>(loops.set_bits());
  };
  return {list(input & weight & result), list(~weight), list(~input),
          list(~result)};
}

void MaskedMatmulOp::setMask(Value mask) {
  SmallVector<AffineMap> maps = getIndexingMapsArray();
  auto *position = maps.begin() + getWeightMutable().getOperandNumber() + 1;
  if (mask && !getMask())
    maps.insert(position, getWeightMap());
  else if (!mask && getMask())
    maps.erase(position);
  setIndexingMapsAttr(Builder(getContext()).getAffineMapArrayAttr(maps));
  if (mask)
    getMaskMutable().assign(mask);
  else
    getMaskMutable().clear();
}

static LogicalResult verifyWindows(MaskedMatmulOp op) {
  FailureOr<SmallVector<Window>> windows =
      matchWindows(op.getInputMap(), op.getWeightMap(), op.getResultMap());
  if (failed(windows))
    return op.emitOpError(
        "needs each index of the input to be a loop of its "
        "own, or a window 'stride * token + dilation * summed'");
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  for (const Window &window : *windows) {
    int64_t size = op.getInput().getType().getDimSize(window.dimension);
    int64_t outputs = sizes[window.outputLoop], taps = sizes[window.kernelLoop];
    if (ShapedType::isDynamic(size) || outputs <= 0 || taps <= 0)
      continue;
    int64_t reach =
        (outputs - 1) * window.stride + (taps - 1) * window.dilation + 1;
    if (size < reach)
      return op.emitOpError("needs dimension ")
             << window.dimension << " of the input to be at least " << reach
             << ", but got " << size;
  }
  return success();
}

static LogicalResult verifyLoops(MaskedMatmulOp op) {
  unsigned firstExtra = op.getMask() ? 3 : 2;
  if (failed(verifyProjections(
          op,
          [&](unsigned operand) {
            return operand >= firstExtra && operand + 1 < op->getNumOperands();
          },
          /*mayHaveWindows=*/true)))
    return failure();

  llvm::SmallBitVector input = getUsedLoops(op.getInputMap()),
                       weight = getUsedLoops(op.getWeightMap()),
                       result = getUsedLoops(op.getResultMap());
  for (unsigned loop = 0; loop < result.size(); ++loop)
    if (input.test(loop) + weight.test(loop) + result.test(loop) < 2)
      return op.emitOpError("needs loop ")
             << loop << " in at least two of input, weight and result";
  if (failed(verifyWindows(op)))
    return failure();

  if (op.getMask() &&
      (op.getMatchingIndexingMap(&op.getMaskMutable()[0]) !=
           op.getWeightMap() ||
       op.getMask().getType() != getMaskType(op.getWeight().getType())))
    return op.emitOpError("needs the mask to have the weight's shape and map");

  for (OpOperand &extra : op.getExtrasMutable())
    if (getUsedLoops(op.getMatchingIndexingMap(&extra)).anyCommon(~result))
      return op.emitOpError("indexes extra operand #")
             << extra.getOperandNumber() << " with a summed loop";

  std::optional<uint64_t> groupDim = op.getGroupDim();
  if (groupDim && (*groupDim >= result.size() || result.test(*groupDim)))
    return op.emitOpError("needs 'group_dim' to be a summed loop, but got ")
           << *groupDim;
  if (op.getPattern().isGrouped() && !groupDim)
    return op.emitOpError("needs 'group_dim' for the pattern ")
           << op.getPattern().str();
  return success();
}

static LogicalResult verifyEpilogue(MaskedMatmulOp op) {
  Type resultType = getElementTypeOrSelf(op.getType());
  if (op.getEpilogue().empty()) {
    if (op.getAccumulatorType().isInteger()) {
      if (op.getExtras().empty() && resultType == op.getAccumulatorType())
        return success();
      return op.emitOpError("needs an epilogue to use extras or to give a "
                            "result other than its 'i32' sums");
    }
    if (!op.getExtras().empty() || !isa<FloatType>(resultType))
      return op.emitOpError("needs an epilogue to use extras or to give a "
                            "result that is not floating-point");
    return success();
  }

  SmallVector<Type> expected = {op.getAccumulatorType()};
  for (Value extra : op.getExtras())
    expected.push_back(getElementTypeOrSelf(extra));
  Block &block = op.getEpilogue().front();
  if (!llvm::equal(block.getArgumentTypes(), expected))
    return op.emitOpError("needs epilogue arguments of types ") << expected;

  auto yield =
      dyn_cast_if_present<YieldOp>(block.empty() ? nullptr : &block.back());
  if (!yield || yield.getValue().getType() != resultType)
    return op.emitOpError("needs its epilogue to end in an 'asp.yield' of ")
           << resultType;
  return success();
}

LogicalResult MaskedMatmulOp::verify() {
  Type inputType = getElementTypeOrSelf(getInput());
  Type weightType = getElementTypeOrSelf(getWeight());
  if (inputType != weightType)
    return emitOpError("multiplies ") << inputType << " by " << weightType
                                      << ", but needs one element type";
  if (getMask() && weightType.isInteger())
    return emitOpError("cannot mask an integer weight; a pruned entry is the "
                       "code 0");
  if (getTf32() && !inputType.isF32())
    return emitOpError("needs 'f32' operands for 'tf32'");
  return success(succeeded(verifyLoops(*this)) &&
                 succeeded(verifyEpilogue(*this)));
}

LogicalResult MaskedMatmulOp::canonicalize(MaskedMatmulOp op,
                                           PatternRewriter &rewriter) {
  if (op.getMask() && matchPattern(op.getMask(), m_One())) {
    rewriter.modifyOpInPlace(op, [&] { op.setMask({}); });
    return success();
  }

  // The product applies the mask itself.
  auto masking = op.getWeight().getDefiningOp<ElementwiseMulOp>();
  if (!masking || (op.getMask() && op.getMask() != masking.getMask()))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.setMask(masking.getMask());
    op.getWeightMutable().assign(masking.getInput());
  });
  return success();
}

//===----------------------------------------------------------------------===//
// NormOp
//===----------------------------------------------------------------------===//

LogicalResult NormOp::verify() {
  RankedTensorType type = getInput().getType();
  if (type.getRank() == 0)
    return emitOpError("needs an input with at least one dimension");
  if (failed(verifyCompatibleShape(type, getType())))
    return emitOpError("needs its result to have the input's shape");
  for (auto operand : {getScale(), getBias()})
    if (operand && failed(verifyCompatibleShape(operand.getType().getShape(),
                                                type.getShape().take_back())))
      return emitOpError("needs scale and bias to be as long as the input's "
                         "last dimension, but got ")
             << operand.getType();
  if (getEpsilon().isNegative() || !getEpsilon().isFinite())
    return emitOpError("needs a finite 'epsilon' that is not negative");
  return success();
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

LogicalResult AttentionOp::verify() {
  if (failed(verifyProjections(*this, [&](unsigned operand) {
        return getBias() && operand == getBiasMutable()[0].getOperandNumber();
      })))
    return failure();
  if (getIndexingMapsArray().front().getNumDims() < 4)
    return emitOpError("needs at least the four loops q, k, d and e");

  // Spells out which of the last four loops an operand is indexed by.
  auto getInnerLoops = [&](OpOperand &operand) {
    llvm::SmallBitVector used = getUsedLoops(getMatchingIndexingMap(&operand));
    std::string names;
    for (auto [offset, name] : llvm::enumerate(StringRef("qkde")))
      if (used.test(getNumBatchLoops() + offset))
        names += name;
    return names;
  };
  std::pair<OpOperand *, StringRef> expectations[] = {
      {&getQueryMutable(), "qd"},
      {&getKeyMutable(), "kd"},
      {&getValueMutable(), "ke"},
      {&getInitMutable(), "qe"}};
  for (auto [operand, loops] : expectations)
    if (getInnerLoops(*operand) != loops)
      return emitOpError("needs operand #")
             << operand->getOperandNumber() << " to be indexed by the loops '"
             << loops << "', but got '" << getInnerLoops(*operand) << "'";
  if (getBias() && getInnerLoops(getBiasMutable()[0]).find_first_of("de") !=
                       std::string::npos)
    return emitOpError("indexes its bias with a depth loop");
  if (getType().getRank() != getNumBatchLoops() + 2)
    return emitOpError("needs its result to have every batch loop");
  return success();
}
