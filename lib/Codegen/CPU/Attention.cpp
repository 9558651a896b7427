//===- Attention.cpp - Fused attention ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task takes one panel of queries of one head, so lanes run along queries.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "Panel.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
class PanelAttentionGenerator : public AttentionGenerator {
public:
  using AttentionGenerator::AttentionGenerator;

private:
  Int countTiles() override {
    return PanelEmitter::countPanels(getNumQueries(), lanes, kPanelVectors);
  }

  void emitTile(Int tile) override {
    PanelEmitter panels(b, lanes, kPanelVectors, getNumQueries(), tile);
    Int depth = sizes[op.getDepthLoop()];
    Int valueDepth = sizes[op.getValueDepthLoop()];
    Pointer queries = panels.allocate(*depth.getConstant());
    scores = panels.allocate(kKeyBlock);
    sums = panels.allocate(*valueDepth.getConstant());
    maxima = panels.allocate(1);
    totals = panels.allocate(1);

    StridedView query = getView(op.getQueryMutable());
    panels.pack(queries, query.data, query.strides[op.getQueryLoop()], depth);
    panels.fill(maxima, b.index(0), b.index(1), kNoMaximum);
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
      packBias(panels, firstKey, keys);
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

  StridedWeights getWeights(OpOperand &operand, Int firstKey, unsigned rowLoop,
                            unsigned columnLoop) {
    StridedView view = getView(operand);
    return {view.at(op.getKeyLoop(), firstKey), view.strides[rowLoop] * 2,
            view.strides[rowLoop], view.strides[columnLoop]};
  }

  /// A bias with a row for each query, such as a causal mask, is transposed.
  void packBias(const PanelEmitter &panels, Int firstKey, Int keys) {
    if (!op.getBias())
      return;
    StridedView view = getView(op.getBiasMutable()[0]);
    Int stride = view.strides[op.getQueryLoop()];
    if (avoidsGather(stride) ||
        view.strides[op.getKeyLoop()].getConstant() != 1)
      return;
    biases = panels.allocate(kKeyBlock);
    panels.pack(*biases, view.data + firstKey, stride, keys);
  }

  /// Null if there is no bias.
  Value loadBias(const PanelEmitter &panels, Int offset, Int firstKey,
                 Int key) {
    if (!op.getBias())
      return {};
    if (biases)
      return panels.load(panels.getRow(*biases, key) + offset);
    StridedView view = getView(op.getBiasMutable()[0]);
    TokenRange queries = panels.getTokens();
    return loadLanes(
        b,
        view.at({op.getQueryLoop(), op.getKeyLoop()},
                {queries.first + offset, firstKey + key}),
        view.strides[op.getQueryLoop()],
        {.lanes = lanes, .mask = b.laneMask(lanes, queries.count - offset)});
  }

  /// Turns one vector of each row of scores into weights for the values.
  void emitSoftmax(const PanelEmitter &panels, Int offset, Int firstKey,
                   Int keys) {
    Value previous = panels.load(maxima + offset);
    Value maximum =
        b.loop(b.index(0), keys, 1, previous, [&](Int key, ValueRange carried) {
          Pointer address = panels.getRow(scores, key) + offset;
          Value score = emitScores(panels.load(address),
                                   loadBias(panels, offset, firstKey, key));
          panels.store(address, score);
          return Values{emitMaximum(score, carried[0])};
        })[0];
    panels.store(maxima + offset, maximum);

    Value correction = emitWeights(previous, maximum);
    scaleSums(panels, offset, correction);
    Value total =
        arith::MulFOp::create(b, panels.load(totals + offset), correction);
    total =
        b.loop(b.index(0), keys, 1, total, [&](Int key, ValueRange carried) {
          Pointer address = panels.getRow(scores, key) + offset;
          Value weight = emitWeights(panels.load(address), maximum);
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

  // The current task.
  Pointer scores, sums, maxima, totals;
  std::optional<Pointer> biases;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(AttentionOp op, const TaskGenerator::Context &context) {
  auto few = createSingleQueryGenerator(op, context);
  Value isFew = few->getNumQueries() < context.lanes / 2 + 1;
  return createChoice(isFew, std::move(few),
                      std::make_unique<PanelAttentionGenerator>(op, context),
                      context);
}
