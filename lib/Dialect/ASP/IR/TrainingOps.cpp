//===- TrainingOps.cpp - Ops for training ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "Verifiers.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Optimizers
//===----------------------------------------------------------------------===//

static LogicalResult verifyPositive(Operation *op, StringRef name,
                                    const APFloat &value) {
  if (value.isFiniteNonZero() && !value.isNegative())
    return success();
  return op->emitOpError("needs '") << name << "' to be positive and finite";
}

static LogicalResult verifyFraction(Operation *op, StringRef name,
                                    const APFloat &value) {
  if (value.convertToDouble() >= 0 && value.convertToDouble() < 1)
    return success();
  return op->emitOpError("needs '") << name << "' to be in [0, 1)";
}

template <typename OpTy>
static LogicalResult verifyOptimizer(OpTy op) {
  if (op.getWeightDecay().isNegative() || !op.getWeightDecay().isFinite())
    return op.emitOpError("needs a finite 'weight_decay' that is not negative");
  std::optional<APFloat> limit = op.getClipValue();
  return limit ? verifyPositive(op, "clip_value", *limit) : success();
}

template <typename OpTy>
static LogicalResult verifyAdam(OpTy op) {
  return success(succeeded(verifyOptimizer(op)) &&
                 succeeded(verifyFraction(op, "beta1", op.getBeta1())) &&
                 succeeded(verifyFraction(op, "beta2", op.getBeta2())) &&
                 succeeded(verifyPositive(op, "epsilon", op.getEpsilon())));
}

LogicalResult SGDOp::verify() { return verifyOptimizer(*this); }

LogicalResult MomentumOp::verify() {
  return success(succeeded(verifyOptimizer(*this)) &&
                 succeeded(verifyFraction(*this, "momentum", getMomentum())));
}

LogicalResult AdamOp::verify() { return verifyAdam(*this); }

LogicalResult AdamWOp::verify() { return verifyAdam(*this); }

LogicalResult ClipScaleOp::verify() {
  if (getGradients().empty())
    return emitOpError("needs at least one gradient");
  return verifyPositive(*this, "max_norm", getMaxNorm());
}

//===----------------------------------------------------------------------===//
// UpdateMaskOp
//===----------------------------------------------------------------------===//

LogicalResult UpdateMaskOp::verify() {
  PatternAttr pattern = getPatternAttr();
  if (!pattern && !getThreshold())
    return emitOpError("needs a threshold or a pattern");
  if (pattern && pattern.getKind() != PatternKind::Grouped)
    return emitOpError("needs a one-dimensional N:M pattern, but got ")
           << pattern.str();
  uint64_t rank = getWeight().getType().getRank();
  if (pattern ? getAxis().value_or(rank) >= rank : getAxis().has_value())
    return emitOpError("needs 'axis' to be a dimension of the weight if, and "
                       "only if, it has a pattern");
  return success();
}

//===----------------------------------------------------------------------===//
// SampledMatmulOp
//===----------------------------------------------------------------------===//

MaskedMatmulOp SampledMatmulOp::buildDenseProduct(OpBuilder &builder) {
  SmallVector<AffineMap> maps = getIndexingMapsArray();
  return MaskedMatmulOp::create(builder, getLoc(), getLhs(), getRhs(),
                                getInit(), ArrayRef(maps).drop_back());
}

LogicalResult SampledMatmulOp::verify() {
  if (getElementTypeOrSelf(getLhs()) != getElementTypeOrSelf(getRhs()))
    return emitOpError("needs its factors to have one element type");
  if (failed(verifyProjections(*this, [](unsigned) { return false; })))
    return failure();

  SmallVector<AffineMap> maps = getIndexingMapsArray();
  AffineMap resultMap = maps.pop_back_val();
  if (maps.back() != resultMap || getMask().getType() != getMaskType(getType()))
    return emitOpError("needs the mask to have the result's shape and map");
  unsigned numLoops = resultMap.getNumDims();
  for (unsigned loop = 0; loop < numLoops; ++loop)
    if (llvm::count_if(
            maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); }) < 2)
      return emitOpError("needs loop ")
             << loop << " in at least two of the factors and the result";

  std::optional<uint64_t> groupDim = getGroupDim();
  if (groupDim ? *groupDim >= numLoops || !resultMap.isFunctionOfDim(*groupDim)
               : getPattern() && getPattern()->isGrouped())
    return emitOpError("needs 'group_dim' to be a loop of the result");
  return success();
}

//===----------------------------------------------------------------------===//
// ScatterAddOp
//===----------------------------------------------------------------------===//

ArrayAttr ScatterAddOp::getIndexingMaps() {
  Builder builder(getContext());
  AffineMap loops = builder.getMultiDimIdentityMap(3);
  return builder.getAffineMapArrayAttr(
      {loops.getSubMap({2, 1}), loops.getSubMap({2}), loops.getSubMap({0, 1})});
}

LogicalResult ScatterAddOp::verify() {
  if (getElementTypeOrSelf(getUpdates()) != getType().getElementType())
    return emitOpError("needs its result to have the updates' element type");
  return verifyProjections(*this, [](unsigned) { return false; });
}
