//===- ScatterAdd.cpp - CPU kernel for asp.scatter_add --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/ScatterAdd.h"
#include "Tasks.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
/// A task takes a band of whole rows.
class ScatterAddGenerator : public TaskGenerator {
public:
  ScatterAddGenerator(ScatterAddOp op, const Context &context)
      : TaskGenerator(context), op(op),
        sizes(arguments.getBuffer(op.getResult()).sizes) {}

  Int countTasks() override {
    constexpr int64_t kBandsPerThread = 4;
    return sizes[0].min(numThreads * kBandsPerThread);
  }

  void emitTask(Int task) override {
    emitScatterAdd(b, arguments, op, task, countTasks(), [&](auto visit) {
      forEachVector(b, sizes[1], lanes, [&](Int column, Value mask) {
        visit(column, {.lanes = lanes, .mask = mask});
      });
    });
  }

private:
  ScatterAddOp op;
  SmallVector<Int> sizes;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(ScatterAddOp op, const TaskGenerator::Context &context) {
  return std::make_unique<ScatterAddGenerator>(op, context);
}
