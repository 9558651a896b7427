//===- Tasks.cpp - Loops and choices in tasks -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tasks.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
class ChoosingGenerator : public TaskGenerator {
public:
  ChoosingGenerator(Value condition, std::unique_ptr<TaskGenerator> first,
                    std::unique_ptr<TaskGenerator> second,
                    const Context &context)
      : TaskGenerator(context), condition(condition), first(std::move(first)),
        second(std::move(second)) {}

  Int countTasks() override {
    Int ifFirst = first->countTasks(), ifSecond = second->countTasks();
    return b.wrap(arith::SelectOp::create(b, condition, ifFirst, ifSecond));
  }

  void emitTask(Int task) override {
    b.when(condition, [&] { first->emitTask(task); });
    b.when(b.wrap(condition).equals(0), [&] { second->emitTask(task); });
  }

private:
  Value condition;
  std::unique_ptr<TaskGenerator> first, second;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createChoice(Value condition, std::unique_ptr<TaskGenerator> first,
                  std::unique_ptr<TaskGenerator> second,
                  const TaskGenerator::Context &context) {
  return std::make_unique<ChoosingGenerator>(condition, std::move(first),
                                             std::move(second), context);
}

Values cpu::forEachVector(CodeBuilder &b, Int count, int64_t lanes,
                          ValueRange initial,
                          function_ref<Values(Int, Value, ValueRange)> body) {
  Int rest = count % lanes;
  Int whole = count - rest;
  Values carried = initial;
  if (whole.getConstant() != 0)
    carried = b.loop(
        b.index(0), whole, lanes, carried,
        [&](Int first, ValueRange values) { return body(first, {}, values); });
  if (rest.getConstant() == 0)
    return carried;
  auto emitRest = [&] { return body(whole, b.laneMask(lanes, rest), carried); };
  if (rest.getConstant())
    return emitRest();
  // As a loop of one turn, this would have its rare paths hoisted out of it.
  // The builder hands `b` itself to both branches.
  return scf::IfOp::create(
             b, whole < count,
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(b, emitRest());
             },
             [&](OpBuilder &, Location) { scf::YieldOp::create(b, carried); })
      .getResults();
}

void cpu::forEachVector(CodeBuilder &b, Int count, int64_t lanes,
                        function_ref<void(Int, Value)> body) {
  forEachVector(b, count, lanes, {}, [&](Int first, Value mask, ValueRange) {
    body(first, mask);
    return Values();
  });
}

void cpu::forEachPoint(CodeBuilder &b, Int begin, Int end, ArrayRef<Int> sizes,
                       function_ref<void(Int, ArrayRef<Int>)> body) {
  if (sizes.size() <= 1)
    return b.loop(begin, end, 1,
                  [&](Int point) { body(point, b.delinearize(point, sizes)); });
  auto first = llvm::to_vector_of<Value>(b.delinearize(begin, sizes));
  b.loop(begin, end, 1, first, [&](Int point, ValueRange carried) {
    SmallVector<Int> coordinates;
    for (auto [value, size] : llvm::zip_equal(carried, sizes))
      coordinates.push_back(size.getConstant() == 1 ? b.index(0)
                                                    : b.wrap(value));
    body(point, coordinates);

    Values next(sizes.size());
    Int carry = b.index(1);
    for (size_t dim = sizes.size(); dim-- > 0;) {
      Int sum = coordinates[dim] + carry;
      Value wraps = sum.equals(sizes[dim]);
      next[dim] = b.createOrFold<arith::SelectOp>(wraps, b.index(0), sum);
      carry = b.wrap(
          b.createOrFold<arith::SelectOp>(wraps, b.index(1), b.index(0)));
    }
    return next;
  });
}

void cpu::prefetch(CodeBuilder &b, Pointer first, int64_t count,
                   CacheLevel level) {
  constexpr int64_t kLineBytes = 64;
  int64_t perLine = kLineBytes / getElementBytes(first.getElementType());
  for (int64_t offset = 0; offset < count; offset += perLine)
    LLVM::Prefetch::create(b, (first + offset).getAddress(), /*rw=*/0,
                           llvm::to_underlying(level), /*cache=*/1);
}
