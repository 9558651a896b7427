//===- LowerTrainingOps.cpp - Reference lowering of training ops ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Optimizers
//===----------------------------------------------------------------------===//

/// The op that masks `result`, if it is the only user and its mask is known
/// before `result` is.
static ElementwiseMulOp getOnlyMasking(OpResult result) {
  auto masking = result.hasOneUse()
                     ? dyn_cast<ElementwiseMulOp>(*result.user_begin())
                     : nullptr;
  Operation *op = result.getOwner();
  if (!masking || masking->getBlock() != op->getBlock())
    return {};
  Operation *mask = masking.getMask().getDefiningOp();
  if (mask && mask->getBlock() == op->getBlock() && !mask->isBeforeInBlock(op))
    return {};
  return masking;
}

namespace {
/// One element of each operand of an optimizer op.
struct UpdateTerms {
  Scalar weight, gradient, rate;
  double decay;
  /// The state, then any further factors.
  SmallVector<Scalar> more;

  Scalar getDecayedGradient() const {
    return decay == 0 ? gradient : gradient + weight * decay;
  }
};
} // namespace

/// Replaces `op`, and the masking of its results, by one generic: one pass over
/// memory. `rule` gives an element of each result.
template <typename OpTy>
static void
lowerUpdate(RewriterBase &rewriter, ImplicitLocOpBuilder &builder, OpTy op,
            ArrayRef<Value> more,
            function_ref<SmallVector<Scalar>(const UpdateTerms &)> rule) {
  SetVector<Value> inputs;
  inputs.insert_range(ArrayRef<Value>{op.getParameter(), op.getGradient(),
                                      op.getLearningRate()});
  inputs.insert_range(more);
  if (op.getGradientScale())
    inputs.insert(op.getGradientScale());
  auto maskings = llvm::map_to_vector(op->getResults(), getOnlyMasking);
  for (ElementwiseMulOp masking : maskings)
    if (masking)
      inputs.insert(masking.getMask());

  Type stored = getElementTypeOrSelf(op.getParameter());
  auto payload = [&](ValueRange elements) {
    auto getElement = [&](Value tensor) {
      return elements[llvm::find(inputs, tensor) - inputs.begin()];
    };
    auto load = [&](Value tensor) {
      return Scalar(builder, getElement(tensor)).to(getWideType(stored));
    };
    UpdateTerms terms = {load(op.getParameter()), load(op.getGradient()),
                         load(op.getLearningRate()),
                         op.getWeightDecay().convertToDouble(),
                         llvm::map_to_vector(more, load)};
    if (op.getGradientScale())
      terms.gradient = terms.gradient * load(op.getGradientScale());
    if (std::optional<APFloat> limit = op.getClipValue())
      terms.gradient = terms.gradient.max(-limit->convertToDouble())
                           .min(limit->convertToDouble());

    SmallVector<Value> results;
    for (auto [wide, masking] : llvm::zip_equal(rule(terms), maskings)) {
      Scalar result = wide.to(stored);
      results.push_back(masking ? result.where(getElement(masking.getMask()))
                                : result);
    }
    return results;
  };

  Access output =
      Access::getIdentity(createEmptyLike(builder, op.getParameter(), stored));
  auto accesses = llvm::map_to_vector(inputs, [&](Value tensor) {
    return Access::getBroadcast(tensor, output.map);
  });
  SmallVector<Value> results = createGeneric(
      builder, accesses, SmallVector<Access>(maskings.size(), output), payload);
  for (auto [masking, result] : llvm::zip_equal(maskings, results))
    if (masking)
      rewriter.replaceAllUsesWith(masking, result);
  rewriter.replaceOp(op, results);
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  SGDOp op) {
  lowerUpdate(rewriter, builder, op, {}, [](const UpdateTerms &terms) {
    return SmallVector<Scalar>{terms.weight -
                               terms.rate * terms.getDecayedGradient()};
  });
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  MomentumOp op) {
  auto rule = [&](const UpdateTerms &terms) -> SmallVector<Scalar> {
    Scalar velocity = terms.more[0] * op.getMomentum().convertToDouble();
    if (!op.getRateInVelocity()) {
      velocity = velocity + terms.getDecayedGradient();
      return {terms.weight - terms.rate * velocity, velocity};
    }
    velocity = velocity - terms.rate * terms.decay * terms.weight;
    velocity = velocity - terms.rate * terms.gradient;
    return {terms.weight + velocity, velocity};
  };
  lowerUpdate(rewriter, builder, op, {op.getVelocity()}, rule);
}

template <typename OpTy>
static void lowerAdam(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                      OpTy op, bool isDecoupled) {
  double beta1 = op.getBeta1().convertToDouble();
  double beta2 = op.getBeta2().convertToDouble();

  // These are equal for all parameters, so they get an op of their own.
  Type type = builder.getF32Type();
  Access scalar =
      Access::getIdentity(createEmptyLike(builder, op.getLearningRate(), type));
  SmallVector<Value> corrections = createGeneric(
      builder, Access::getIdentity(op.getStep()), {scalar, scalar},
      [&](ValueRange elements) -> SmallVector<Value> {
        Scalar step(builder,
                    arith::SIToFPOp::create(builder, type, elements[0]));
        // In f32, 1 - beta^step would lose most of its digits.
        auto getCorrection = [&](double beta) {
          if (beta == 0)
            return step.constant(1);
          return -1 / (step * std::log(beta)).apply<math::ExpM1Op>();
        };
        return {getCorrection(beta1), getCorrection(beta2)};
      });

  auto rule = [&](const UpdateTerms &terms) -> SmallVector<Scalar> {
    Scalar weight = terms.weight;
    if (isDecoupled && terms.decay != 0)
      weight = weight * (1 - terms.rate * terms.decay);
    Scalar gradient = isDecoupled ? terms.gradient : terms.getDecayedGradient();
    Scalar mean = terms.more[0] * beta1;
    mean = mean + gradient * (1 - beta1);
    Scalar square = terms.more[1] * beta2;
    square = square + gradient * gradient * (1 - beta2);
    Scalar divisor = (square * terms.more[3]).apply<math::SqrtOp>() +
                     op.getEpsilon().convertToDouble();
    return {weight - terms.rate * terms.more[2] * mean / divisor, mean, square};
  };
  lowerUpdate(
      rewriter, builder, op,
      {op.getMean(), op.getMeanSquare(), corrections[0], corrections[1]}, rule);
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  AdamOp op) {
  lowerAdam(rewriter, builder, op, /*isDecoupled=*/false);
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  AdamWOp op) {
  lowerAdam(rewriter, builder, op, /*isDecoupled=*/true);
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  ClipScaleOp op) {
  // Summing each column first is parallel, and rounds less.
  Type type = builder.getF64Type();
  Access total = createFilled(
      builder, Access::getIdentity(createEmptyLike(builder, op, type)), 0);
  for (Value gradient : op.getGradients()) {
    Access all = Access::getIdentity(gradient);
    AffineMap last = all.map.getSliceMap(
        std::max(all.map.getNumResults(), 1u) - 1, !all.map.isEmpty());
    Access columns = createSum(builder, all, last,
                               getWideType(getElementTypeOrSelf(gradient)),
                               [&](ArrayRef<Scalar> x) { return x[0] * x[0]; });
    total = createGeneric(
        builder, columns,
        {total.tensor, AffineMap::get(last.getNumDims(), 0, op.getContext())},
        [&](ValueRange x) {
          return Scalar(builder, x[1]) + Scalar(builder, x[0]).to(type);
        });
  }
  auto getScale = [&](ArrayRef<Scalar> x) {
    Scalar norm = x[0].apply<math::SqrtOp>();
    return (op.getMaxNorm().convertToDouble() / (norm + 1e-6)).min(1);
  };
  total = Access::getIdentity(total.tensor);
  rewriter.replaceOp(
      op, createMap(builder, total, total.map, builder.getF32Type(), getScale)
              .tensor);
}

//===----------------------------------------------------------------------===//
// Masks and gradients
//===----------------------------------------------------------------------===//

/// Whether the entry at the current position is among those that its group
/// keeps. Entries beyond the end are zeros.
static Value isLargeInGroup(ImplicitLocOpBuilder &builder, UpdateMaskOp op,
                            Scalar magnitude) {
  using arith::CmpIPredicate;
  RankedTensorType type = op.getWeight().getType();
  uint64_t axis = *op.getAxis();
  unsigned groupSize = op.getPattern()->getGroupSize();
  auto getIndex = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder, value);
  };
  auto isBefore = [&](Value lhs, Value rhs) -> Value {
    return arith::CmpIOp::create(builder, CmpIPredicate::ult, lhs, rhs);
  };
  SmallVector<Value> indices;
  for (int64_t dim : llvm::seq(type.getRank()))
    indices.push_back(linalg::IndexOp::create(builder, dim));
  Value own = indices[axis];
  Value first = arith::SubIOp::create(
      builder, own, arith::RemUIOp::create(builder, own, getIndex(groupSize)));

  Scalar larger = magnitude.constant(0);
  for (unsigned offset : llvm::seq(groupSize)) {
    Value position = arith::AddIOp::create(builder, first, getIndex(offset));
    Value exists = isBefore(position, getIndex(type.getDimSize(axis)));
    indices[axis] = arith::SelectOp::create(builder, exists, position, own);
    Scalar other =
        Scalar(builder,
               tensor::ExtractOp::create(builder, op.getWeight(), indices))
            .to(magnitude.getType())
            .apply<math::AbsFOp>()
            .apply<arith::MinNumFOp>(magnitude.constant(INFINITY))
            .where(exists);
    Value wins = arith::SelectOp::create(builder, isBefore(own, position),
                                         other >= magnitude, other > magnitude);
    larger = larger + larger.constant(1).where(wins);
  }
  return larger.constant(op.getPattern()->getKept()) > larger;
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  UpdateMaskOp op) {
  SmallVector<Access> inputs = {Access::getIdentity(op.getWeight())};
  AffineMap loops = inputs.front().map;
  if (op.getThreshold())
    inputs.push_back(Access::getBroadcast(op.getThreshold(), loops));
  auto isKept = [&](ValueRange elements) {
    Type type = getWideType(elements[0].getType());
    Scalar magnitude =
        Scalar(builder, elements[0]).to(type).apply<math::AbsFOp>();
    // A NaN ranks largest.
    magnitude = magnitude.apply<arith::MinNumFOp>(magnitude.constant(INFINITY));
    Value kept = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
    if (op.getThreshold())
      kept = magnitude >= Scalar(builder, elements[1]).to(type);
    if (op.getPattern())
      kept = builder.createOrFold<arith::AndIOp>(
          isLargeInGroup(builder, op, magnitude), kept);
    return kept;
  };
  Value init = createEmptyLike(builder, op.getWeight(), builder.getI1Type());
  rewriter.replaceOp(
      op, createGeneric(builder, inputs, {init, loops}, isKept).tensor);
}

static void lower(RewriterBase &rewriter, ImplicitLocOpBuilder &builder,
                  ScatterAddOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Access table = {op.getInit(), maps[2]};
  auto addIfChosen = [&](ValueRange elements) {
    Value row = arith::IndexCastOp::create(builder, builder.getI64Type(),
                                           linalg::IndexOp::create(builder, 0));
    Value isChosen = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                           elements[1], row);
    return Scalar(builder, elements[2]) +
           Scalar(builder, elements[0]).where(isChosen);
  };
  rewriter.replaceOp(
      op, createGeneric(
              builder, {{op.getUpdates(), maps[0]}, {op.getIndices(), maps[1]}},
              createFilled(builder, table, 0), addIfChosen)
              .tensor);
}

LogicalResult asp::lowerTrainingOp(RewriterBase &rewriter, Operation *op) {
  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  builder.setInsertionPoint(op);
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<AdamOp, AdamWOp, ClipScaleOp, MomentumOp, ScatterAddOp, SGDOp,
            UpdateMaskOp>([&](auto concrete) {
        lower(rewriter, builder, concrete);
        return success();
      })
      .Case([&](SampledMatmulOp sampled) {
        MaskedMatmulOp product = sampled.buildDenseProduct(builder);
        auto masking =
            ElementwiseMulOp::create(builder, product, sampled.getMask());
        rewriter.replaceOp(op, masking);
        return success(succeeded(lowerToLinalg(rewriter, product)) &&
                       succeeded(lowerToLinalg(rewriter, masking)));
      })
      .Default([](Operation *) { return failure(); });
}
