//===- Reduction.cpp - Reductions along rows ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Where the inputs are contiguous along a reduction loop, lanes run along that
// loop. Each lane keeps a partial result, and they are combined at the end.
//
//===----------------------------------------------------------------------===//

#include "Tasks.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
/// How a payload folds each point into its result, in any order.
struct Combiner {
  vector::CombiningKind kind;
  TypedAttr neutral;
};

class ReductionGenerator : public TaskGenerator {
public:
  ReductionGenerator(linalg::GenericOp op, unsigned laneLoop, Combiner combiner,
                     const Context &context)
      : TaskGenerator(context), op(op), laneLoop(laneLoop), combiner(combiner),
        sizes(arguments.getLoopSizes()) {
    op.getParallelDims(kept);
    op.getReductionDims(reduced);
    numResults = b.product(selectLoops(sizes, kept));
    resultsPerTask = getRowsPerTask(b.product(selectLoops(sizes, reduced)));
    llvm::erase(reduced, laneLoop);
  }

  Int countTasks() override { return numResults.ceilDiv(resultsPerTask); }

  void emitTask(Int task) override {
    forEachPoint(b, task * resultsPerTask,
                 ((task + 1) * resultsPerTask).min(numResults),
                 selectLoops(sizes, kept),
                 [&](Int, ArrayRef<Int> point) { emitResult(point); });
  }

private:
  void emitResult(ArrayRef<Int> point) {
    // Four registers of partial results hide the latency of combining.
    position = {SmallVector<Int>(sizes.size(), b.index(0)), 4 * lanes,
                laneLoop};
    for (auto [loop, coordinate] : llvm::zip_equal(kept, point))
      position.coordinates[loop] = coordinate;
    Value partial = emitLoops(
        reduced, b.splat(arith::ConstantOp::create(b, combiner.neutral),
                         position.lanes));

    OpOperand &init = *op.getDpsInitOperand(0);
    StridedView result = arguments.getView(init);
    StridedView initial = {arguments.getBuffer(init.get()).data,
                           result.strides};
    result.at(kept, point)
        .store(vector::ReductionOp::create(b, combiner.kind, partial,
                                           initial.at(kept, point).load(),
                                           arith::FastMathFlags::reassoc));
  }

  Value emitLoops(ArrayRef<unsigned> loops, Value partial) {
    if (!loops.empty())
      return b.loop(b.index(0), sizes[loops.front()], 1, partial,
                    [&](Int coordinate, ValueRange carried) {
                      position.coordinates[loops.front()] = coordinate;
                      return Values{emitLoops(loops.drop_front(), carried[0])};
                    })[0];
    return forEachVector(
        b, sizes[laneLoop], position.lanes, partial,
        [&](Int first, Value mask, ValueRange carried) {
          position.coordinates[laneLoop] = first;
          position.mask = mask;
          Value next = emitGenericStep(b, arguments, op, position, carried)[0];
          return Values{
              mask ? arith::SelectOp::create(b, mask, next, carried[0]) : next};
        })[0];
  }

  linalg::GenericOp op;
  unsigned laneLoop;
  Combiner combiner;
  SmallVector<Int> sizes;
  SmallVector<unsigned> kept, reduced;
  Int numResults, resultsPerTask;
  PayloadPosition position;
};
} // namespace

static std::optional<Combiner> matchCombiner(linalg::GenericOp op) {
  SmallVector<Operation *> ops;
  if (op.getNumResults() != 1 ||
      !matchReduction(op.getRegionOutputArgs(), 0, ops) || ops.size() != 1)
    return std::nullopt;
  // Sums in 16 bits round too coarsely for their order to be changed.
  Type type = ops.front()->getResult(0).getType();
  if (!type.isF32() && !type.isF64() && !type.isSignlessInteger())
    return std::nullopt;
  std::optional<vector::CombiningKind> kind =
      linalg::getCombinerOpKind(ops.front());
  std::optional<TypedAttr> neutral = arith::getNeutralElement(ops.front());
  if (!kind || !neutral)
    return std::nullopt;
  return Combiner{*kind, *neutral};
}

std::unique_ptr<TaskGenerator>
cpu::createReductionGenerator(linalg::GenericOp op,
                              const TaskGenerator::Context &context) {
  std::optional<Combiner> combiner = matchCombiner(op);
  if (!combiner || !op.getIndexingMapsArray().back().isProjectedPermutation() ||
      op.getIndexingMapsArray().back().getNumResults() !=
          op.getNumParallelLoops())
    return nullptr;
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (!map.isPermutation() || map.isEmpty())
      continue;
    unsigned loop = map.getDimPosition(map.getNumResults() - 1);
    int64_t size = op.getStaticLoopRanges()[loop];
    if (linalg::isReductionIterator(op.getIteratorTypesArray()[loop]) &&
        (ShapedType::isDynamic(size) || size > context.lanes / 2) &&
        isVectorizable(op, loop))
      return std::make_unique<ReductionGenerator>(op, loop, *combiner, context);
  }
  return nullptr;
}
