//===- MemoryPlan.cpp - Where each tensor of a call lives -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryPlan.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <set>

using namespace mlir;
using namespace mlir::asp;

bool asp::isReshape(Operation *op) {
  return isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp>(op);
}

Value asp::getStorage(Value tensor) {
  while (isReshape(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

/// A guess at a tensor's size, so that tenants of a slot are of a size. A bad
/// guess wastes memory and nothing else.
static double estimateBytes(Value tensor) {
  constexpr int64_t kTypicalSize = 64;
  auto type = cast<RankedTensorType>(tensor.getType());
  double bytes = getElementBytes(type.getElementType());
  for (int64_t size : type.getShape())
    bytes *= ShapedType::isDynamic(size) ? kTypicalSize : size;
  return bytes;
}

MemoryPlan::MemoryPlan(func::FuncOp entryPoint) {
  for (OpOperand &output : entryPoint.front().getTerminator()->getOpOperands())
    outputs[getStorage(output.get())] = output.getOperandNumber();
  for (auto assign : entryPoint.getOps<AssignOp>())
    parameters[getStorage(assign.getValue())] = assign.getParamAttr();

  DenseMap<Value, Operation *> lastUsers;
  auto getTouched = [](func::CallOp call) {
    SmallVector<Value> touched =
        llvm::map_to_vector(call.getOperands(), getStorage);
    llvm::append_range(touched, call.getResults());
    return touched;
  };
  for (auto call : entryPoint.getOps<func::CallOp>())
    for (Value tensor : getTouched(call))
      lastUsers[tensor] = call;

  // A slot's estimated size, and its position.
  using Slot = std::pair<double, unsigned>;
  std::set<Slot> vacant;
  DenseMap<Value, Slot> occupied;
  for (auto call : entryPoint.getOps<func::CallOp>()) {
    for (Value result : call.getResults()) {
      if (outputs.contains(result) || parameters.contains(result))
        continue;
      // Take the smallest slot that fits, or else grow the largest that does
      // not. A small tensor in a huge slot would make the next huge one grow
      // another.
      constexpr double kMaxSlack = 8;
      Slot slot = {estimateBytes(result), slots.size()};
      auto best = vacant.lower_bound({slot.first, 0});
      if (best == vacant.end() || best->first > kMaxSlack * slot.first)
        best = best == vacant.begin() ? vacant.end() : std::prev(best);
      if (best == vacant.end()) {
        slots.emplace_back();
      } else {
        slot = {std::max(slot.first, best->first), best->second};
        vacant.erase(best);
      }
      slots[slot.second].push_back(result);
      occupied[result] = slot;
    }
    for (Value tensor : getTouched(call))
      if (lastUsers.at(tensor) == call && occupied.contains(tensor))
        vacant.insert(occupied.at(tensor));
  }
}
