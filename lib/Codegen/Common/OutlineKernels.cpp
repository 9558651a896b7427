//===- OutlineKernels.cpp - Moves computations into functions -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryPlan.h"
#include "Outlining.h"
#include "sparse-opt/Codegen/Common/Kernel.h"
#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"
#include "sparse-opt/Dialect/ASP/IR/PackOp.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::asp {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "sparse-opt/Codegen/Common/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

bool asp::isKernelOp(Operation *op) {
  return isa_and_present<linalg::GenericOp, MaskedMatmulOp, NormOp,
                         NormAndRoundOp, PackOp, SampledMatmulOp, ScatterAddOp,
                         AttentionOp>(op);
}

static bool isScalarOp(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return dim.getConstantIndex().has_value();
  return op->getNumRegions() == 0 &&
         (isa<cf::AssertOp>(op) || isMemoryEffectFree(op)) &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

/// Checks that fusion left only what can be lowered.
static LogicalResult verifyEntryPoint(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(),
                     "cannot compile branches between blocks");
  for (Operation &op : function.front().without_terminator()) {
    if (!isKernelOp(&op) && !isReshape(&op) && !isScalarOp(&op) &&
        !isa<AssignOp, ReadOp, tensor::EmptyOp>(op))
      return emitError(op.getLoc())
             << "cannot compile '" << op.getName() << "'";
    if (auto generic = dyn_cast<linalg::GenericOp>(op))
      for (OpResult result : generic.getResults()) {
        AffineMap map = generic.getIndexingMapMatchingResult(result);
        for (auto [loop, iterator] :
             llvm::enumerate(generic.getIteratorTypesArray()))
          if (map.isFunctionOfDim(loop) !=
                  linalg::isParallelIterator(iterator) ||
              !map.dropZeroResults().isProjectedPermutation())
            return emitError(
                op.getLoc(),
                "cannot compile a 'linalg.generic' whose results are "
                "not indexed by exactly its parallel loops");
      }
    for (Region &payload : op.getRegions())
      for (Operation &nested : payload.getOps())
        if (!isScalarOp(&nested) && !isa<tensor::ExtractOp>(nested))
          return emitError(nested.getLoc())
                 << "cannot compile '" << nested.getName() << "' in a payload";
  }
  return success();
}

Value asp::createCopy(OpBuilder &builder, Value source, Value like) {
  Location loc = like.getLoc();
  auto type = cast<RankedTensorType>(like.getType());
  Value init = tensor::EmptyOp::create(
      builder, loc, type, tensor::createDynamicDimValues(builder, loc, like));
  Values inputs = source ? Values{source} : Values{};
  SmallVector<AffineMap> maps(inputs.size() + 1,
                              builder.getMultiDimIdentityMap(type.getRank()));
  SmallVector<utils::IteratorType> iterators(type.getRank(),
                                             utils::IteratorType::parallel);
  return linalg::GenericOp::create(
             builder, loc, type, inputs, init, maps, iterators,
             [&](OpBuilder &builder, Location loc, ValueRange elements) {
               linalg::YieldOp::create(
                   builder, loc,
                   source ? elements.front()
                          : arith::ConstantOp::create(
                                builder, loc,
                                builder.getZeroAttr(type.getElementType())));
             })
      .getResult(0);
}

bool asp::readsElements(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto generic = dyn_cast<linalg::GenericOp>(user))
    return generic.payloadUsesValueFromOperand(&use);
  if (auto op = dyn_cast<DestinationStyleOpInterface>(user))
    return !op.isDpsInit(&use);
  return isa<AssignOp, func::ReturnOp, tensor::ExtractOp>(user);
}

/// Gives memory of their own to the tensors that need it and have none: empty
/// ones that are read, and outputs that are not a kernel's result.
static void materializeTensors(func::FuncOp function) {
  OpBuilder builder(function);
  SmallVector<OpOperand *> emptyReads;
  function.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (getStorage(use.get()).getDefiningOp<tensor::EmptyOp>() &&
          readsElements(use))
        emptyReads.push_back(&use);
  });
  for (OpOperand *use : emptyReads) {
    builder.setInsertionPointAfterValue(use->get());
    use->set(createCopy(builder, /*source=*/{}, use->get()));
  }

  Operation *terminator = function.front().getTerminator();
  builder.setInsertionPoint(terminator);
  DenseSet<Value> returned;
  for (OpOperand &output : terminator->getOpOperands()) {
    Value storage = getStorage(output.get());
    if (!isKernelOp(storage.getDefiningOp()) ||
        !returned.insert(storage).second)
      output.set(createCopy(builder, output.get(), output.get()));
  }
}

/// Builds a detached kernel around a copy of `op`, and lists what to pass it.
static func::FuncOp buildKernel(Operation *op, Values &arguments) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  Values constants;
  for (Value value : used)
    (matchPattern(value, m_Constant()) ? constants : arguments)
        .push_back(value);

  OpBuilder builder(op->getContext());
  auto kernel = func::FuncOp::create(
      op->getLoc(), op->getName().stripDialect(),
      builder.getFunctionType(ValueRange(arguments).getTypes(),
                              op->getResultTypes()));
  kernel.setPrivate();
  kernel->setAttr(Kernel::kAttrName, builder.getUnitAttr());
  builder.setInsertionPointToStart(kernel.addEntryBlock());

  IRMapping mapping;
  mapping.map(arguments, kernel.getArguments());
  for (Value constant : constants)
    builder.clone(*constant.getDefiningOp(), mapping);
  func::ReturnOp::create(builder, op->getLoc(),
                         builder.clone(*op, mapping)->getResults());
  return kernel;
}

namespace {
/// Keys a set of kernels by their bodies.
struct KernelBodyInfo : DenseMapInfo<Operation *> {
  static unsigned getHashValue(const Operation *kernel) {
    llvm::hash_code hash(0);
    const_cast<Operation *>(kernel)->getRegion(0).walk([&](Operation *op) {
      hash = llvm::hash_combine(hash,
                                OperationEquivalence::computeHash(
                                    op, OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::ignoreHashValue,
                                    OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }

  static bool isEqual(const Operation *lhs, const Operation *rhs) {
    for (const Operation *key : {getEmptyKey(), getTombstoneKey()})
      if (lhs == key || rhs == key)
        return lhs == rhs;
    return OperationEquivalence::isRegionEquivalentTo(
        &const_cast<Operation *>(lhs)->getRegion(0),
        &const_cast<Operation *>(rhs)->getRegion(0),
        OperationEquivalence::IgnoreLocations);
  }
};

struct OutlineKernelsPass
    : asp::impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseSet<Operation *, KernelBodyInfo> kernels;
    for (func::FuncOp function : getEntryPoints(getOperation())) {
      if (failed(getSignature(function)) || failed(verifyEntryPoint(function)))
        return signalPassFailure();
      materializeTensors(function);
      prepareAssignments(function);

      for (Operation &op : llvm::make_early_inc_range(function.front())) {
        if (!isKernelOp(&op))
          continue;
        Values arguments;
        func::FuncOp kernel = buildKernel(&op, arguments);
        auto [shared, isNew] = kernels.insert(kernel);
        if (isNew) {
          kernel.setSymName(
              (kernel.getSymName() + "_" + Twine(kernels.size() - 1)).str());
          symbols.insert(kernel, function->getIterator());
        } else {
          kernel.erase();
        }
        IRRewriter rewriter(&op);
        rewriter.replaceOpWithNewOp<func::CallOp>(
            &op, cast<func::FuncOp>(*shared), arguments);
      }
    }
  }
};
} // namespace
