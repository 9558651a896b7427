//===- Generic.cpp - Elementwise ops and reductions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Lanes run along the result's innermost loop that is longer than one. That
// loop is cut into segments, and a task takes a run of segments.
//
//===----------------------------------------------------------------------===//

#include "Tasks.h"
#include "TrainingKernels.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

static constexpr int64_t kMaxSegment = 4096;

namespace {
class GenericGenerator : public TaskGenerator {
public:
  GenericGenerator(linalg::GenericOp op, const Context &context)
      : TaskGenerator(context), op(op), sizes(arguments.getLoopSizes()) {
    for (AffineExpr expr :
         op.getIndexingMapMatchingResult(op->getResult(0)).getResults())
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        if (sizes[loop.getPosition()].getConstant() != 1)
          outerLoops.push_back(loop.getPosition());
    if (!outerLoops.empty())
      innerLoop = outerLoops.pop_back_val();
    length = innerLoop ? sizes[*innerLoop] : b.index(1);

    SmallVector<unsigned> reductions;
    op.getReductionDims(reductions);
    segment = reductions.empty() ? kMaxSegment : getWideLanes();
    segmentsPerRow = length.ceilDiv(segment);
    numSegments = b.product(selectLoops(sizes, outerLoops)) * segmentsPerRow;
    segmentsPerTask = getRowsPerTask(length.min(segment) *
                                     b.product(selectLoops(sizes, reductions)));
  }

  Int countTasks() override { return numSegments.ceilDiv(segmentsPerTask); }

  void emitTask(Int task) override {
    SmallVector<Int> space = selectLoops(sizes, outerLoops);
    space.push_back(segmentsPerRow);
    forEachPoint(b, task * segmentsPerTask,
                 ((task + 1) * segmentsPerTask).min(numSegments), space,
                 [&](Int, ArrayRef<Int> point) {
                   emitSegment(point.drop_back(), point.back() * segment);
                 });
  }

private:
  void emitSegment(ArrayRef<Int> row, Int first) {
    PayloadPosition position = {SmallVector<Int>(sizes.size(), b.index(0))};
    for (auto [loop, coordinate] : llvm::zip_equal(outerLoops, row))
      position.coordinates[loop] = coordinate;
    if (!innerLoop)
      return emitGenericPoint(b, arguments, op, position);

    Int count = (length - first).min(segment);
    auto emitPoints = [&](Int offset, Value mask) {
      position.coordinates[*innerLoop] = first + offset;
      position.mask = mask;
      emitGenericPoint(b, arguments, op, position);
    };
    if (!isVectorizable(op, *innerLoop))
      return b.loop(b.index(0), count, 1,
                    [&](Int offset) { emitPoints(offset, {}); });
    position.lanes = getWideLanes();
    position.laneLoop = *innerLoop;
    forEachVector(b, count, position.lanes, emitPoints);
  }

  linalg::GenericOp op;
  SmallVector<Int> sizes;
  SmallVector<unsigned> outerLoops;
  std::optional<unsigned> innerLoop;
  int64_t segment;
  Int length, segmentsPerRow, numSegments, segmentsPerTask;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(linalg::GenericOp op,
                     const TaskGenerator::Context &context) {
  if (auto transposing = createTransposingGenerator(op, context))
    return transposing;
  if (auto reduction = createReductionGenerator(op, context))
    return reduction;
  return std::make_unique<GenericGenerator>(op, context);
}
