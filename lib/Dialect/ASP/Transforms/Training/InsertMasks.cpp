//===- InsertMasks.cpp - Masks the results of optimizers ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::asp {
#define GEN_PASS_DEF_INSERTMASKSPASS
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// The parameters that an optimizer op writes.
struct Targets {
  /// The weight, and its copies in other types.
  SetVector<ParamOp> weights;
  SetVector<ParamOp> state;
};

struct InsertMasksPass : asp::impl::InsertMasksPassBase<InsertMasksPass> {
  using Base::Base;
  void runOnOperation() override;

private:
  FailureOr<ParamOp> getOrCreateMask(Operation *op, ArrayRef<ParamOp> weights,
                                     SymbolTable &symbols);
};
} // namespace

static llvm::MapVector<Operation *, Targets> findTargets(ModuleOp module,
                                                         SymbolTable &symbols) {
  auto getParam = [&](auto access) {
    return symbols.lookup<ParamOp>(access.getParam());
  };
  llvm::MapVector<Operation *, Targets> targets;
  module.walk([&](OptimizerOpInterface op) {
    Targets &entry = targets[op];
    for (Value origin : findOrigins(op.getParameterMutable().get()))
      if (auto read = origin.getDefiningOp<ReadOp>())
        entry.weights.insert(getParam(read));
  });

  DenseMap<ParamOp, SmallVector<ParamOp>> copies;
  module.walk([&](AssignOp assign) {
    for (Value origin : findOrigins(assign.getValue())) {
      if (auto read = origin.getDefiningOp<ReadOp>())
        copies[getParam(read)].push_back(getParam(assign));
      auto op = origin.getDefiningOp<OptimizerOpInterface>();
      if (op && origin == op.getUpdatedParameter())
        targets[op].weights.insert(getParam(assign));
      else if (op && llvm::is_contained(op.getUpdatedState(), origin))
        targets[op].state.insert(getParam(assign));
    }
  });
  // A working copy may be refreshed from its master far from the update.
  for (auto &[op, entry] : targets)
    for (size_t i = 0; i < entry.weights.size(); ++i)
      entry.weights.insert_range(copies.lookup(entry.weights[i]));
  return targets;
}

static ParamOp createMask(ParamOp weight, ElementsAttr value,
                          SymbolTable &symbols) {
  OpBuilder builder(weight.getContext());
  auto mask =
      ParamOp::create(builder, weight.getLoc(), weight.getMaskName(), value);
  symbols.insert(mask, std::next(weight->getIterator()));
  return mask;
}

/// Makes the mask of a weight that was pruned without one.
static ParamOp recoverMask(ParamOp weight, SymbolTable &symbols) {
  ParamOp mask =
      createMask(weight,
                 createBlob(getMaskType(weight.getType()), weight.getMaskName(),
                            [&](MutableArrayRef<char> bits) {
                              llvm::copy(findNonZeros(weight), bits.begin());
                            }),
                 symbols);
  symbols.getOp()->walk([&](MaskedMatmulOp product) {
    if (product.getMask() || !isReadOf(product.getWeight(), weight))
      return;
    OpBuilder builder(product);
    product.setMask(ReadOp::create(builder, product.getLoc(), mask));
  });
  return mask;
}

FailureOr<ParamOp> InsertMasksPass::getOrCreateMask(Operation *op,
                                                    ArrayRef<ParamOp> weights,
                                                    SymbolTable &symbols) {
  ParamOp shared;
  for (ParamOp weight : weights) {
    FailureOr<ParamOp> mask = findMask(weight, symbols);
    if (failed(mask))
      return failure();
    if (!*mask && hasSparsePattern(weight))
      mask = recoverMask(weight, symbols);
    if (shared && *mask && shared != *mask)
      return op->emitOpError("updates parameters with the different masks '")
             << shared.getSymName() << "' and '" << mask->getSymName() << "'";
    if (*mask)
      shared = *mask;
  }
  if (shared || !allParameters || weights.empty())
    return shared;

  // The working copy, rather than its master, names the mask.
  ParamOp weight = *std::ranges::min_element(weights, {}, [](ParamOp param) {
    return param.getTensorType().getElementTypeBitWidth();
  });
  shared = createMask(
      weight, DenseElementsAttr::get(getMaskType(weight.getType()), true),
      symbols);
  shared.setIsMutable(true);
  return shared;
}

/// Records that `mask` holds for `param`, from its initial value on.
static void attachMask(ParamOp param, ParamOp mask) {
  if (param.getMaskName() != mask.getSymName())
    param->setAttr(kMaskAttr, SymbolRefAttr::get(mask));
  if (obeysMask(param, mask))
    return;
  int64_t width = getElementBytes(param.getTensorType().getElementType());
  param.setValueAttr(createBlob(
      param.getTensorType(), param.getSymName(),
      [&](MutableArrayRef<char> bytes) {
        SmallVector<char> valueStorage, maskStorage;
        llvm::copy(getBytes(param.getValue(), valueStorage), bytes.begin());
        for (auto [index, kept] :
             llvm::enumerate(getBytes(mask.getValue(), maskStorage)))
          if (!kept)
            llvm::fill(bytes.slice(index * width, width), 0);
      }));
}

/// Whether `op` gives zero wherever `mask` is not set.
static bool applies(Operation *op, ParamOp mask) {
  if (auto sampled = dyn_cast_if_present<SampledMatmulOp>(op))
    return isReadOf(sampled.getMask(), mask);
  auto masking = dyn_cast_if_present<ElementwiseMulOp>(op);
  return masking && isReadOf(masking.getMask(), mask);
}

static void maskResults(OptimizerOpInterface op, ParamOp mask) {
  SmallVector<Value> results = {op.getUpdatedParameter()};
  llvm::append_range(results, op.getUpdatedState());
  llvm::erase_if(results, [&](Value result) {
    return llvm::all_of(result.getUsers(), [&](Operation *user) {
      return isa<ElementwiseMulOp>(user) && applies(user, mask);
    });
  });
  if (results.empty())
    return;

  // Reading the mask first lets the update and the masking become one op.
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value bits = ReadOp::create(builder, mask);
  builder.setInsertionPointAfter(op);
  for (Value result : results) {
    auto masking = ElementwiseMulOp::create(builder, result, bits);
    result.replaceAllUsesExcept(masking, masking);
  }
}

static void maskGradient(OptimizerOpInterface op, ParamOp mask) {
  Value gradient = op.getGradientMutable().get();
  if (applies(gradient.getDefiningOp(), mask))
    return;
  SmallVector<OpOperand *> uses = {&op.getGradientMutable()};
  Operation *first = op;
  // Parameters may share a gradient, which is then counted once for each.
  auto clipped = llvm::find_if(gradient.getUses(), [&](OpOperand &use) {
    return isa<ClipScaleOp>(use.getOwner()) &&
           use.getOwner()->getBlock() == op->getBlock() &&
           use.getOwner()->isBeforeInBlock(op);
  });
  if (clipped != gradient.use_end()) {
    uses.push_back(&*clipped);
    first = clipped->getOwner();
  }
  ImplicitLocOpBuilder builder(op.getLoc(), first);
  Value masked = ElementwiseMulOp::create(builder, gradient,
                                          ReadOp::create(builder, mask));
  for (OpOperand *use : uses)
    use->set(masked);
}

void InsertMasksPass::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (auto &[op, targets] : findTargets(getOperation(), symbols)) {
    FailureOr<ParamOp> mask =
        getOrCreateMask(op, targets.weights.getArrayRef(), symbols);
    if (failed(mask))
      return signalPassFailure();
    if (!*mask)
      continue;

    auto optimizer = cast<OptimizerOpInterface>(op);
    SmallVector<Value> tensors = {optimizer.getUpdatedParameter(),
                                  optimizer.getGradientMutable().get()};
    llvm::append_range(tensors, optimizer.getUpdatedState());
    if (!llvm::all_of(tensors, [&](Value tensor) {
          return isa<RankedTensorType>(tensor.getType()) &&
                 getMaskType(tensor.getType()) == mask->getType();
        })) {
      op->emitOpError("needs its gradient and results to have the shape of '")
          << mask->getSymName() << "'";
      return signalPassFailure();
    }
    for (ParamOp param :
         llvm::concat<const ParamOp>(targets.weights, targets.state))
      attachMask(param, *mask);
    maskResults(optimizer, *mask);
    if (maskGradients)
      maskGradient(optimizer, *mask);
  }
}
