//===- Attention.h - What the attention kernels share -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Both kernels take the queries of a task through all keys, a block at a time.
// They keep each query's largest score and total weight so far, and rescale its
// sums when those change, so scores never leave the cache.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_ATTENTION_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_ATTENTION_H

#include "Tasks.h"
#include "sparse-opt/Codegen/Common/Approximations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::asp::cpu {

class AttentionGenerator : public TaskGenerator {
public:
  AttentionGenerator(AttentionOp op, const Context &context)
      : TaskGenerator(context), op(op), sizes(arguments.getLoopSizes()),
        batchLoops(llvm::to_vector(llvm::seq(op.getNumBatchLoops()))) {}

  Int getNumQueries() { return sizes[op.getQueryLoop()]; }

  Int countTasks() final {
    return b.product(selectLoops(sizes, batchLoops)) * countTiles();
  }

  void emitTask(Int task) final {
    Int tiles = countTiles();
    batch = b.delinearize(task / tiles, selectLoops(sizes, batchLoops));
    emitTile(task % tiles);
  }

protected:
  static constexpr int64_t kKeyBlock = 64;
  /// A finite start keeps a block of scores that are all -inf from giving NaN.
  static constexpr float kNoMaximum = std::numeric_limits<float>::lowest();

  /// The number of tasks that share the queries of one head.
  virtual Int countTiles() = 0;
  virtual void emitTile(Int tile) = 0;

  /// The part of an operand that belongs to this task's head.
  StridedView getView(OpOperand &operand) {
    StridedView view = arguments.getView(operand);
    view.data = view.at(batchLoops, batch);
    return view;
  }

  /// Turns products of queries and keys into scores. `bias` may be null.
  Value emitScores(Value products, Value bias) {
    Value scores = arith::MulFOp::create(
        b, products,
        b.floatConstant(products.getType(), op.getScale().convertToDouble()));
    if (!bias)
      return scores;
    return arith::AddFOp::create(
        b, scores, b.splat(b.castFloat(bias, b.getF32Type()), lanes));
  }

  /// A NaN is passed over here, and reaches the result through its weight.
  Value emitMaximum(Value scores, Value maximum) {
    return arith::SelectOp::create(
        b, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, scores, maximum),
        scores, maximum);
  }

  Value emitWeights(Value scores, Value maximum) {
    return emitExpOfNonPositive(b, arith::SubFOp::create(b, scores, maximum));
  }

  AttentionOp op;
  SmallVector<Int> sizes;

private:
  SmallVector<unsigned> batchLoops;
  SmallVector<Int> batch;
};

/// The kernel for a few queries, as when a decoder generates a token.
std::unique_ptr<AttentionGenerator>
createSingleQueryGenerator(AttentionOp op,
                           const TaskGenerator::Context &context);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_ATTENTION_H
