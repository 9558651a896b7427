//===- Assignments.cpp - Kernels that write parameters --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryPlan.h"
#include "Outlining.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::asp;

/// The parameter that `op` reads or assigns, or null.
static Attribute getAccessed(Operation *op) {
  return TypeSwitch<Operation *, Attribute>(op)
      .Case<ReadOp, AssignOp>([](auto access) { return access.getParamAttr(); })
      .Default(Attribute());
}

/// The op of the entry point's block that is or holds `op`.
static Operation *getTopLevel(Operation *op) {
  return op->getParentOfType<func::FuncOp>().front().findAncestorOpInBlock(*op);
}

static void collectElementUses(Value tensor,
                               SmallVectorImpl<OpOperand *> &uses) {
  for (OpOperand &use : tensor.getUses()) {
    if (isReshape(use.getOwner()))
      collectElementUses(use.getOwner()->getResult(0), uses);
    else if (readsElements(use))
      uses.push_back(&use);
  }
}

/// The tensors that live in the parameter's memory until `assign`: the value of
/// the previous assignment, and the reads since.
static SmallVector<Value> findOldValues(AssignOp assign) {
  SmallVector<Value> values;
  for (Operation *op = assign->getPrevNode(); op; op = op->getPrevNode()) {
    if (getAccessed(op) != assign.getParamAttr())
      continue;
    if (auto previous = dyn_cast<AssignOp>(op)) {
      values.push_back(getStorage(previous.getValue()));
      break;
    }
    values.push_back(op->getResult(0));
  }
  return values;
}

static SmallVector<OpOperand *> findOldValueUses(AssignOp assign) {
  SmallVector<OpOperand *> uses;
  for (Value value : findOldValues(assign))
    collectElementUses(value, uses);
  return uses;
}

/// Fusion may move a reader of the old value behind the update. This moves the
/// update, and all that depends on it, behind that reader again if it can.
static void sinkUpdate(AssignOp assign) {
  Operation *update = getStorage(assign.getValue()).getDefiningOp();
  if (!isKernelOp(update))
    return;
  Operation *last = update;
  for (OpOperand *use : findOldValueUses(assign))
    if (Operation *user = getTopLevel(use->getOwner());
        last->isBeforeInBlock(user))
      last = user;

  DenseSet<Operation *> dependent = {update};
  DenseSet<Attribute> assigned;
  SmallVector<Operation *> moved;
  for (Operation *op = update; op != last->getNextNode();
       op = op->getNextNode()) {
    if (!dependent.contains(op)) {
      if (assigned.contains(getAccessed(op)))
        return;
      continue;
    }
    moved.push_back(op);
    if (Attribute param = getAccessed(op))
      assigned.insert(param);
    for (Operation *user : op->getUsers())
      dependent.insert(getTopLevel(user));
  }
  if (dependent.contains(last))
    return;
  for (Operation *op : llvm::reverse(moved))
    op->moveAfter(last);
}

/// Whether the kernel of `result` reads each element of `use` only to compute
/// the element of `result` at the same address.
static bool isElementwiseUse(OpOperand &use, OpResult result) {
  auto generic = dyn_cast<linalg::GenericOp>(use.getOwner());
  return generic == result.getOwner() && generic.isAllParallelLoops() &&
         use.get().getType() == result.getType() &&
         generic.getMatchingIndexingMap(&use) ==
             generic.getIndexingMapMatchingResult(result);
}

static bool canWriteInPlace(AssignOp assign) {
  auto result = dyn_cast<OpResult>(getStorage(assign.getValue()));
  if (!result || !isKernelOp(result.getOwner()))
    return false;
  Operation *kernel = result.getOwner();
  for (Operation *op = kernel; op != assign; op = op->getNextNode())
    if (getAccessed(op) == assign.getParamAttr())
      return false;

  SmallVector<OpOperand *> uses;
  collectElementUses(result, uses);
  bool hasOtherHome = llvm::any_of(uses, [&](OpOperand *use) {
    Operation *user = use->getOwner();
    return isa<func::ReturnOp>(user) ||
           (isa<AssignOp>(user) && user->isBeforeInBlock(assign));
  });
  return !hasOtherHome &&
         llvm::all_of(findOldValueUses(assign), [&](OpOperand *use) {
           return getTopLevel(use->getOwner())->isBeforeInBlock(kernel) ||
                  isElementwiseUse(*use, result);
         });
}

/// Assigns a copy of the value, after saving the old values that outlive it.
static void assignThroughCopy(AssignOp assign) {
  OpBuilder builder(assign);
  DenseMap<Value, Value> saved;
  // A reshape that comes later is rebuilt on the saved tensor.
  auto getSaved = [&](auto &self, Value tensor) -> Value {
    if (Value known = saved.lookup(tensor))
      return known;
    Operation *op = tensor.getDefiningOp();
    if (op->isBeforeInBlock(assign))
      return saved[tensor] = createCopy(builder, tensor, tensor);
    op->setOperand(0, self(self, op->getOperand(0)));
    return saved[tensor] = tensor;
  };
  for (OpOperand *use : findOldValueUses(assign))
    if (assign->isBeforeInBlock(getTopLevel(use->getOwner())))
      use->set(getSaved(getSaved, use->get()));
  assign.getValueMutable().assign(
      createCopy(builder, assign.getValue(), assign.getValue()));
}

void asp::prepareAssignments(func::FuncOp entryPoint) {
  for (AssignOp assign : llvm::to_vector(entryPoint.getOps<AssignOp>()))
    sinkUpdate(assign);
  for (AssignOp assign : entryPoint.getOps<AssignOp>())
    if (!canWriteInPlace(assign))
      assignThroughCopy(assign);
}
