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

namespace {
class AssignmentPlanner {
public:
  explicit AssignmentPlanner(Block &body);

  void sinkUpdate(AssignOp assign);
  bool canWriteInPlace(AssignOp assign) const;
  void assignThroughCopy(AssignOp assign);

private:
  SmallVector<Value> findOldValues(AssignOp assign) const;
  SmallVector<OpOperand *> findOldValueUses(AssignOp assign) const;
  bool isBefore(Operation *lhs, Operation *rhs) const {
    return positions.at(lhs) < positions.at(rhs);
  }

  /// `isBeforeInBlock` would number the whole block again after each change.
  DenseMap<Operation *, size_t> positions;
  /// For each read or assignment, the one before it of the same parameter.
  DenseMap<Operation *, Operation *> previousAccess;
};
} // namespace

AssignmentPlanner::AssignmentPlanner(Block &body) {
  DenseMap<Attribute, Operation *> latest;
  for (auto [index, op] : llvm::enumerate(body)) {
    // Odd positions are left for copies.
    positions[&op] = 2 * index + 2;
    if (Attribute param = getAccessed(&op))
      previousAccess[&op] = std::exchange(latest[param], &op);
  }
}

/// The tensors that live in the parameter's memory until `assign`: the value of
/// the previous assignment, and the reads since.
SmallVector<Value> AssignmentPlanner::findOldValues(AssignOp assign) const {
  SmallVector<Value> values;
  for (Operation *op = previousAccess.at(assign); op;
       op = previousAccess.at(op)) {
    if (auto previous = dyn_cast<AssignOp>(op)) {
      values.push_back(getStorage(previous.getValue()));
      break;
    }
    values.push_back(op->getResult(0));
  }
  return values;
}

SmallVector<OpOperand *>
AssignmentPlanner::findOldValueUses(AssignOp assign) const {
  SmallVector<OpOperand *> uses;
  for (Value value : findOldValues(assign))
    collectElementUses(value, uses);
  return uses;
}

/// Fusion may move a reader of the old value behind the update. This moves the
/// update, and all that depends on it, behind that reader again if it can.
void AssignmentPlanner::sinkUpdate(AssignOp assign) {
  Operation *update = getStorage(assign.getValue()).getDefiningOp();
  if (!isKernelOp(update))
    return;
  Operation *last = update;
  for (OpOperand *use : findOldValueUses(assign))
    if (Operation *user = getTopLevel(use->getOwner()); isBefore(last, user))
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
  size_t position = positions.at(last);
  for (Operation *op : llvm::reverse(moved))
    op->moveAfter(last);
  Operation *op = moved.back();
  for (size_t first = positions.at(update); position >= first; position -= 2)
    positions[std::exchange(op, op->getPrevNode())] = position;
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

bool AssignmentPlanner::canWriteInPlace(AssignOp assign) const {
  auto result = dyn_cast<OpResult>(getStorage(assign.getValue()));
  if (!result || !isKernelOp(result.getOwner()))
    return false;
  Operation *kernel = result.getOwner();
  if (Operation *previous = previousAccess.at(assign);
      previous && isBefore(kernel, previous))
    return false;

  SmallVector<OpOperand *> uses;
  collectElementUses(result, uses);
  bool hasOtherHome = llvm::any_of(uses, [&](OpOperand *use) {
    Operation *user = use->getOwner();
    return isa<func::ReturnOp>(user) ||
           (isa<AssignOp>(user) && isBefore(user, assign));
  });
  return !hasOtherHome &&
         llvm::all_of(findOldValueUses(assign), [&](OpOperand *use) {
           return isBefore(getTopLevel(use->getOwner()), kernel) ||
                  isElementwiseUse(*use, result);
         });
}

/// Assigns a copy of the value, after saving the old values that outlive it.
void AssignmentPlanner::assignThroughCopy(AssignOp assign) {
  OpBuilder builder(assign);
  auto copy = [&](Value tensor) {
    Value result = createCopy(builder, tensor, tensor);
    size_t position = positions.at(assign) - 1;
    positions[result.getDefiningOp()] = position;
    return result;
  };
  DenseMap<Value, Value> saved;
  // A reshape that comes later is rebuilt on the saved tensor.
  auto getSaved = [&](auto &self, Value tensor) -> Value {
    if (Value known = saved.lookup(tensor))
      return known;
    Operation *op = tensor.getDefiningOp();
    if (isBefore(op, assign))
      return saved[tensor] = copy(tensor);
    op->setOperand(0, self(self, op->getOperand(0)));
    return saved[tensor] = tensor;
  };
  for (OpOperand *use : findOldValueUses(assign))
    if (isBefore(assign, getTopLevel(use->getOwner())))
      use->set(getSaved(getSaved, use->get()));
  assign.getValueMutable().assign(copy(assign.getValue()));
}

void asp::prepareAssignments(func::FuncOp entryPoint) {
  AssignmentPlanner planner(entryPoint.front());
  for (AssignOp assign : llvm::to_vector(entryPoint.getOps<AssignOp>()))
    planner.sinkUpdate(assign);
  for (AssignOp assign : entryPoint.getOps<AssignOp>())
    if (!planner.canWriteInPlace(assign))
      planner.assignThroughCopy(assign);
}
