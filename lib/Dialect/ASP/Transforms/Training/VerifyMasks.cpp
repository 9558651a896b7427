//===- VerifyMasks.cpp - Proves that masks hold ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/CallInterfaces.h"

namespace mlir::asp {
#define GEN_PASS_DEF_VERIFYMASKSPASS
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Whether running `op` may assign `mask`.
static bool mayAssign(Operation *op, ParamOp mask) {
  return op
      ->walk([&](Operation *nested) {
        auto assign = dyn_cast<AssignOp>(nested);
        return (assign ? assign.getParam() == mask.getSymName()
                       : isa<CallOpInterface>(nested))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Goes back from `write` to `read`, and gives the first op on the way that may
/// assign `mask`, or null.
static Operation *findChange(Operation *read, Operation *write, ParamOp mask) {
  for (Operation *op = write; op != read;) {
    op = op->getPrevNode() ? op->getPrevNode() : op->getParentOp();
    if (mayAssign(op, mask))
      return op;
  }
  return nullptr;
}

namespace {
class MaskVerifier {
public:
  LogicalResult run(ModuleOp module);

private:
  LogicalResult verify(AssignOp write, ParamOp mask);
  bool isMasked(Value value, AssignOp write, ParamOp mask);

  /// By the name of the parameter that they hold for.
  llvm::StringMap<ParamOp> masks;
  DenseSet<StringRef> assigned;
};
} // namespace

/// Whether `value` obeys `mask`, as that is when `write` runs.
bool MaskVerifier::isMasked(Value value, AssignOp write, ParamOp mask) {
  auto getChange = [&](Value since) {
    return assigned.contains(mask.getSymName())
               ? findChange(since.getDefiningOp(), write, mask)
               : nullptr;
  };
  if (auto read = value.getDefiningOp<ReadOp>())
    return masks.lookup(read.getParam()) == mask && !getChange(read);
  auto masking = value.getDefiningOp<ElementwiseMulOp>();
  if (!masking)
    return matchPattern(value, m_AnyZeroFloat());
  if (auto change = dyn_cast_if_present<AssignOp>(getChange(masking.getMask())))
    return change.getValue() == masking.getMask();
  return isReadOf(masking.getMask(), mask) && !getChange(masking.getMask());
}

LogicalResult MaskVerifier::verify(AssignOp write, ParamOp mask) {
  // A value from an earlier iteration may obey an earlier mask.
  bool changesHere =
      assigned.contains(mask.getSymName()) &&
      mayAssign(write->getParentWithTrait<OpTrait::IsIsolatedFromAbove>(),
                mask);
  auto isOrigin = [&](Value value) {
    return isMasked(value, write, mask) ||
           (changesHere && isa<BlockArgument>(value));
  };
  for (Value origin : findOrigins(write.getValue(), isOrigin)) {
    if (isMasked(origin, write, mask))
      continue;
    InFlightDiagnostic error = emitError(write.getLoc())
                               << "a write to '" << write.getParam()
                               << "' escapes the mask '" << mask.getSymName()
                               << "'";
    error.attachNote(origin.getLoc()) << "this value reaches it unmasked";
    return error;
  }
  return success();
}

LogicalResult MaskVerifier::run(ModuleOp module) {
  SmallVector<AssignOp> writes;
  module.walk([&](AssignOp write) {
    writes.push_back(write);
    assigned.insert(write.getParam());
  });

  SymbolTable symbols(module);
  bool holds = true;
  for (ParamOp param : module.getOps<ParamOp>()) {
    FailureOr<ParamOp> mask = findMask(param, symbols);
    if (failed(mask))
      return failure();
    StringRef name = param.getSymName();
    if (*mask)
      masks[name] = *mask;
    if (*mask ? obeysMask(param, *mask)
              : !hasSparsePattern(param) || !assigned.contains(name))
      continue;
    holds = false;
    emitError(param.getLoc())
        << "'" << name << "' "
        << (*mask ? "starts with a value that its mask drops"
                  : "has a pattern and is assigned, but has no mask");
  }
  for (AssignOp write : writes)
    if (ParamOp mask = masks.lookup(write.getParam()))
      holds &= succeeded(verify(write, mask));
  return success(holds);
}

namespace {
struct VerifyMasksPass : asp::impl::VerifyMasksPassBase<VerifyMasksPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (failed(MaskVerifier().run(getOperation())))
      signalPassFailure();
  }
};
} // namespace
