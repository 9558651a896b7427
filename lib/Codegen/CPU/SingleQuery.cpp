//===- SingleQuery.cpp - Attention, one query at a time -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A panel of one query would leave most lanes idle. Here lanes run along the
// depth in both products, and along the keys in the softmax.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
class SingleQueryGenerator : public AttentionGenerator {
public:
  using AttentionGenerator::AttentionGenerator;

private:
  Int countTiles() override { return getNumQueries(); }

  void emitTile(Int index) override {
    Type f32 = b.getF32Type();
    query = index;
    scores = b.allocate(f32, kKeyBlock);
    int64_t valueDepth = *sizes[op.getValueDepthLoop()].getConstant();
    Int numKeys = sizes[op.getKeyLoop()];

    Values initial = {b.floatConstant(f32, kNoMaximum), b.floatConstant(f32, 0),
                      b.floatConstant(VectorType::get(valueDepth, f32), 0)};
    Values last = b.loop(
        b.index(0), numKeys, kKeyBlock, initial,
        [&](Int firstKey, ValueRange carried) {
          Int keys = (numKeys - firstKey).min(kKeyBlock);
          multiplyKeys(firstKey, keys);
          Value maximum = finishScores(firstKey, keys, carried[0]);
          Value correction = emitWeights(carried[0], maximum);
          Value total = arith::AddFOp::create(
              b, arith::MulFOp::create(b, carried[1], correction),
              weighScores(keys, maximum));
          Value sums = arith::MulFOp::create(b, carried[2],
                                             b.splat(correction, valueDepth));
          return Values{maximum, total, multiplyValues(firstKey, keys, sums)};
        });

    Value factor = arith::SelectOp::create(
        b, numKeys.equals(0), b.floatConstant(f32, 0),
        arith::DivFOp::create(b, b.floatConstant(f32, 1), last[1]));
    Pointer result = getView(op.getInitMutable()).at(op.getQueryLoop(), query);
    result.store(b.castFloat(
        arith::MulFOp::create(b, last[2], b.splat(factor, valueDepth)),
        result.getElementType()));
  }

  Value loadRow(OpOperand &operand, unsigned loop, Int row,
                unsigned depthLoop) {
    return b.castFloat(
        getView(operand).at(loop, row).load(*sizes[depthLoop].getConstant()),
        b.getF32Type());
  }

  Value emitSum(Value vector) {
    return vector::ReductionOp::create(b, vector::CombiningKind::ADD, vector,
                                       arith::FastMathFlags::reassoc);
  }

  void multiplyKeys(Int firstKey, Int keys) {
    Value row = loadRow(op.getQueryMutable(), op.getQueryLoop(), query,
                        op.getDepthLoop());
    b.loop(b.index(0), keys, 1, [&](Int key) {
      (scores + key)
          .store(emitSum(arith::MulFOp::create(
              b, row,
              loadRow(op.getKeyMutable(), op.getKeyLoop(), firstKey + key,
                      op.getDepthLoop()))));
    });
  }

  /// Scales and biases the block's scores, and returns the largest so far.
  /// Spare lanes of the last vector get -inf.
  Value finishScores(Int firstKey, Int keys, Value maximum) {
    Value maxima = forEachVector(
        b, keys, lanes, b.splat(maximum, lanes),
        [&](Int key, Value mask, ValueRange carried) {
          Value bias;
          if (op.getBias()) {
            StridedView view = getView(op.getBiasMutable()[0]);
            bias = loadLanes(b,
                             view.at({op.getQueryLoop(), op.getKeyLoop()},
                                     {query, firstKey + key}),
                             view.strides[op.getKeyLoop()],
                             {.lanes = lanes, .mask = mask});
          }
          Value next = emitScores((scores + key).load(lanes, mask), bias);
          if (mask)
            next = arith::SelectOp::create(
                b, mask, next, b.floatConstant(next.getType(), -INFINITY));
          (scores + key).store(next);
          return Values{emitMaximum(next, carried[0])};
        })[0];
    return vector::ReductionOp::create(b, vector::CombiningKind::MAXNUMF,
                                       maxima, arith::FastMathFlags::nnan);
  }

  /// Turns the scores into weights for the values, and returns their total.
  Value weighScores(Int keys, Value maximum) {
    Value zero = b.floatConstant(VectorType::get(lanes, b.getF32Type()), 0);
    return emitSum(
        b.loop(b.index(0), keys, lanes, zero, [&](Int key, ValueRange carried) {
          Value weights =
              emitWeights((scores + key).load(lanes), b.splat(maximum, lanes));
          (scores + key).store(weights);
          return Values{arith::AddFOp::create(b, carried[0], weights)};
        })[0]);
  }

  Value multiplyValues(Int firstKey, Int keys, Value sums) {
    int64_t depth = cast<VectorType>(sums.getType()).getNumElements();
    return b.loop(b.index(0), keys, 1, sums, [&](Int key, ValueRange carried) {
      return Values{
          vector::FMAOp::create(b, b.splat((scores + key).load(), depth),
                                loadRow(op.getValueMutable(), op.getKeyLoop(),
                                        firstKey + key, op.getValueDepthLoop()),
                                carried[0])};
    })[0];
  }

  // The current task.
  Int query;
  Pointer scores;
};
} // namespace

std::unique_ptr<AttentionGenerator>
cpu::createSingleQueryGenerator(AttentionOp op,
                                const TaskGenerator::Context &context) {
  return std::make_unique<SingleQueryGenerator>(op, context);
}
