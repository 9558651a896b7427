//===- Attention.cpp - Fused attention ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task takes one panel of queries of one head through all keys, a block at a
// time. It keeps each query's largest score and total weight so far, and
// rescales its sums when they change, so scores never leave the cache.
//
//===----------------------------------------------------------------------===//

#include "Panel.h"
#include "Tasks.h"
#include "sparse-opt/Codegen/Common/Approximations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

static constexpr int64_t kKeyBlock = 64;

namespace {
class AttentionGenerator : public TaskGenerator {
public:
  AttentionGenerator(AttentionOp op, const Context &context)
      : TaskGenerator(context), op(op), sizes(arguments.getLoopSizes()),
        batchLoops(llvm::to_vector(llvm::seq(op.getNumBatchLoops()))),
        numPanels(PanelEmitter::countPanels(sizes[op.getQueryLoop()], lanes,
                                            kPanelVectors)) {}

  Int countTasks() override {
    return b.product(selectLoops(sizes, batchLoops)) * numPanels;
  }

  void emitTask(Int task) override {
    batch = b.delinearize(task / numPanels, selectLoops(sizes, batchLoops));
    PanelEmitter panels(b, lanes, kPanelVectors, sizes[op.getQueryLoop()],
                        task % numPanels);
    Int depth = sizes[op.getDepthLoop()];
    Int valueDepth = sizes[op.getValueDepthLoop()];
    Pointer queries = panels.allocate(*depth.getConstant());
    scores = panels.allocate(kKeyBlock);
    sums = panels.allocate(*valueDepth.getConstant());
    maxima = panels.allocate(1);
    totals = panels.allocate(1);

    StridedView query = getView(op.getQueryMutable());
    panels.pack(queries, query.data, query.strides[op.getQueryLoop()], depth);
    // A finite start keeps a block of scores that are all -inf from giving NaN.
    panels.fill(maxima, b.index(0), b.index(1),
                std::numeric_limits<float>::lowest());
    panels.fill(totals, b.index(0), b.index(1), 0.0);
    panels.fill(sums, b.index(0), valueDepth.ceilDiv(2) * 2, 0.0);

    Int numKeys = sizes[op.getKeyLoop()];
    b.loop(b.index(0), numKeys, kKeyBlock, [&](Int firstKey) {
      Int keys = (numKeys - firstKey).min(kKeyBlock);
      // The products read these rows a scalar at a time, and would wait for
      // each.
      b.loop(firstKey, firstKey + keys, 1, [&](Int key) {
        prefetch(b, getView(op.getKeyMutable()).at(op.getKeyLoop(), key),
                 *depth.getConstant());
        prefetch(b, getView(op.getValueMutable()).at(op.getKeyLoop(), key),
                 *valueDepth.getConstant());
      });
      panels.multiply(scores,
                      /*overwrite=*/arith::ConstantIntOp::create(b, 1, 1),
                      getWeights(op.getKeyMutable(), firstKey, op.getKeyLoop(),
                                 op.getDepthLoop()),
                      keys, depth, queries);
      panels.forEachVector(
          [&](Int offset) { emitSoftmax(panels, offset, firstKey, keys); });
      panels.multiply(sums, /*overwrite=*/arith::ConstantIntOp::create(b, 0, 1),
                      getWeights(op.getValueMutable(), firstKey,
                                 op.getValueDepthLoop(), op.getKeyLoop()),
                      valueDepth, keys, scores);
    });

    b.when(b.index(0) < numKeys, [&] {
      panels.forEachVector([&](Int offset) {
        scaleSums(panels, offset,
                  arith::DivFOp::create(
                      b, b.floatConstant(panels.getVectorType(), 1.0),
                      panels.load(totals + offset)));
      });
    });
    emitResults(panels, valueDepth);
  }

private:
  /// The part of an operand that belongs to this task's head.
  StridedView getView(OpOperand &operand) {
    StridedView view = arguments.getView(operand);
    view.data = view.at(batchLoops, batch);
    return view;
  }

  StridedWeights getWeights(OpOperand &operand, Int firstKey, unsigned rowLoop,
                            unsigned columnLoop) {
    StridedView view = getView(operand);
    return {view.at(op.getKeyLoop(), firstKey), view.strides[rowLoop] * 2,
            view.strides[rowLoop], view.strides[columnLoop]};
  }

  Value loadBias(const PanelEmitter &panels, Int offset, Int key) {
    StridedView view = getView(op.getBiasMutable()[0]);
    TokenRange queries = panels.getTokens();
    Value bias = loadLanes(
        b,
        view.at({op.getQueryLoop(), op.getKeyLoop()},
                {queries.first + offset, key}),
        view.strides[op.getQueryLoop()],
        {.lanes = lanes, .mask = b.laneMask(lanes, queries.count - offset)});
    return b.splat(b.castFloat(bias, b.getF32Type()), lanes);
  }

  /// Turns one vector of each row of scores into weights for the values.
  void emitSoftmax(const PanelEmitter &panels, Int offset, Int firstKey,
                   Int keys) {
    VectorType type = panels.getVectorType();
    Value scale = b.floatConstant(type, op.getScale().convertToDouble());
    Value previous = panels.load(maxima + offset);
    Value maximum =
        b.loop(b.index(0), keys, 1, previous, [&](Int key, ValueRange carried) {
          Pointer address = panels.getRow(scores, key) + offset;
          Value score = arith::MulFOp::create(b, panels.load(address), scale);
          if (op.getBias())
            score = arith::AddFOp::create(
                b, score, loadBias(panels, offset, firstKey + key));
          panels.store(address, score);
          // A NaN is passed over here, and reaches the result through its
          // weight.
          Value greater = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT,
                                                score, carried[0]);
          return Values{arith::SelectOp::create(b, greater, score, carried[0])};
        })[0];
    panels.store(maxima + offset, maximum);

    auto getWeight = [&](Value score) -> Value {
      return emitExpOfNonPositive(b, arith::SubFOp::create(b, score, maximum));
    };
    Value correction = getWeight(previous);
    scaleSums(panels, offset, correction);
    Value total =
        arith::MulFOp::create(b, panels.load(totals + offset), correction);
    total =
        b.loop(b.index(0), keys, 1, total, [&](Int key, ValueRange carried) {
          Pointer address = panels.getRow(scores, key) + offset;
          Value weight = getWeight(panels.load(address));
          panels.store(address, weight);
          return Values{arith::AddFOp::create(b, carried[0], weight)};
        })[0];
    panels.store(totals + offset, total);
  }

  void scaleSums(const PanelEmitter &panels, Int offset, Value factor) {
    b.loop(b.index(0), sizes[op.getValueDepthLoop()], 1, [&](Int row) {
      Pointer address = panels.getRow(sums, row) + offset;
      panels.store(address,
                   arith::MulFOp::create(b, panels.load(address), factor));
    });
  }

  void emitResults(const PanelEmitter &panels, Int valueDepth) {
    StridedView result = getView(op.getInitMutable());
    panels.unpack(sums, valueDepth, *valueDepth.getConstant(),
                  [&](Int query, Pointer row) {
                    forEachVector(
                        b, valueDepth, lanes, [&](Int feature, Value mask) {
                          (result.at(op.getQueryLoop(), query) + feature)
                              .store(b.castFloat((row + feature).load(lanes),
                                                 result.data.getElementType()),
                                     mask);
                        });
                  });
  }

  AttentionOp op;
  SmallVector<Int> sizes;
  SmallVector<unsigned> batchLoops;
  Int numPanels;

  // The current task.
  SmallVector<Int> batch;
  Pointer scores, sums, maxima, totals;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(AttentionOp op, const TaskGenerator::Context &context) {
  return std::make_unique<AttentionGenerator>(op, context);
}
