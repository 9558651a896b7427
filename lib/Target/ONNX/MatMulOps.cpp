//===- MatMulOps.cpp - Matrix products ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// An operand of a contraction, and the loop that indexes each dimension.
struct Factor {
  Tensor tensor;
  SmallVector<unsigned> loops;
};
} // namespace

/// The result has the first loops, and the one after them is summed over.
static Tensor contract(GraphBuilder &builder, ArrayRef<Size> shape, Factor lhs,
                       Factor rhs) {
  Type type = lhs.tensor.elementType;
  TypedAttr zero = builder.getZeroAttr(getSignless(type));
  if (llvm::is_contained(lhs.tensor.shape, 0) ||
      llvm::is_contained(rhs.tensor.shape, 0))
    return builder.makeSplat(shape, type, zero);

  AffineMap identity = builder.getMultiDimIdentityMap(shape.size() + 1);
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (Factor *factor : {&lhs, &rhs}) {
    Value operand = builder.getValue(factor->tensor);
    // A transposed weight is still a weight.
    auto transpose = operand.getDefiningOp<linalg::TransposeOp>();
    if (transpose && transpose.getInput().getDefiningOp<ReadOp>()) {
      operand = transpose.getInput();
      applyPermutationToVector(
          factor->loops, invertPermutationVector(transpose.getPermutation()));
    }
    operands.push_back(operand);
    maps.push_back(identity.getSubMap(factor->loops));
  }
  maps.push_back(identity.dropResult(shape.size()));
  Value init = builder.createFilled(shape, zero);
  auto product =
      linalg::ContractOp::create(builder, init.getType(), operands, init,
                                 builder.getAffineMapArrayAttr(maps));
  return {type, Shape(shape), product.getResult(0)};
}

static LogicalResult requireSameDepth(Node &node, GraphBuilder &builder,
                                      const Size &lhs, const Size &rhs) {
  return builder.requireEqual(
      lhs, rhs,
      "to multiply " + builder.sizes.describeShape(node[0].shape) + " by " +
          builder.sizes.describeShape(node[1].shape));
}

static ArrayRef<Size> getBatchShape(const Tensor &tensor) {
  return ArrayRef(tensor.shape)
      .drop_back(std::min<size_t>(tensor.getRank(), 2));
}

/// Indexes the batch dimensions of `tensor`, followed by its `matrixLoops`. A
/// contraction broadcasts along the loops that an operand lacks, so dimensions
/// that stretch are dropped.
static Factor getBatchedFactor(GraphBuilder &builder, const Tensor &tensor,
                               ArrayRef<Size> batch,
                               ArrayRef<unsigned> matrixLoops) {
  ArrayRef<Size> ownBatch = getBatchShape(tensor);
  Shape shape;
  SmallVector<unsigned> loops;
  for (auto [index, size] : llvm::enumerate(ownBatch)) {
    unsigned loop = batch.size() - ownBatch.size() + index;
    if (size == 1 && batch[loop] != 1)
      continue;
    shape.push_back(size);
    loops.push_back(loop);
  }
  llvm::append_range(shape, llvm::drop_begin(tensor.shape, ownBatch.size()));
  llvm::append_range(loops, matrixLoops);
  return {builder.reshape(tensor, shape), loops};
}

static LogicalResult importMatMul(Node &node, GraphBuilder &builder) {
  const Tensor &lhs = node[0], &rhs = node[1];
  if (lhs.shape.empty() || rhs.shape.empty())
    return builder.emitError() << "cannot multiply scalars";
  bool hasRows = lhs.getRank() > 1, hasColumns = rhs.getRank() > 1;
  if (failed(requireSameDepth(node, builder, lhs.shape.back(),
                              rhs.shape[getBatchShape(rhs).size()])))
    return failure();
  FailureOr<Shape> batch =
      builder.broadcastShapes(getBatchShape(lhs), getBatchShape(rhs));
  if (failed(batch))
    return failure();

  Shape shape = *batch;
  unsigned depthLoop = shape.size() + hasRows + hasColumns;
  SmallVector<unsigned> lhsLoops = {depthLoop}, rhsLoops = {depthLoop};
  if (hasRows) {
    lhsLoops.insert(lhsLoops.begin(), shape.size());
    shape.push_back(lhs.shape[lhs.getRank() - 2]);
  }
  if (hasColumns) {
    rhsLoops.push_back(shape.size());
    shape.push_back(rhs.shape.back());
  }
  Factor left = getBatchedFactor(builder, lhs, *batch, lhsLoops);
  Factor right = getBatchedFactor(builder, rhs, *batch, rhsLoops);
  return node.setOutput(contract(builder, shape, left, right));
}

static LogicalResult importGemm(Node &node, GraphBuilder &builder) {
  int64_t rank = node[0].getRank();
  if (rank == 0 || node[1].getRank() != 2 ||
      (rank != 2 && node.getOpset() < 29))
    return builder.emitError()
           << "needs matrices, but got " << node[0].getType() << " and "
           << node[1].getType();
  bool transA = node.getInt("transA").value_or(0);
  bool transB = node.getInt("transB").value_or(0);
  float alpha = node.getFloat("alpha").value_or(1);
  float beta = node.getFloat("beta").value_or(1);
  Type type = node[0].elementType;
  if (!type.isFloat() && (alpha != 1 || beta != 1))
    return builder.emitError() << "'alpha' and 'beta' must be 1 for integers";

  Shape shape = node[0].shape;
  unsigned columnLoop = rank - 1, depthLoop = rank;
  Factor lhs{node[0], llvm::to_vector(llvm::seq(columnLoop))};
  lhs.loops.push_back(depthLoop);
  if (transA && rank > 1) {
    std::swap(shape[rank - 2], shape[rank - 1]);
    std::swap(lhs.loops[rank - 2], lhs.loops[rank - 1]);
  }
  Factor rhs{node[1], {depthLoop, columnLoop}};
  if (transB)
    std::swap(rhs.loops[0], rhs.loops[1]);
  if (failed(
          requireSameDepth(node, builder, shape.back(), node[1].shape[transB])))
    return failure();
  shape.back() = node[1].shape[!transB];

  SmallVector<Tensor, 2> terms = {contract(builder, shape, lhs, rhs)};
  if (node.hasInput(2) && beta != 0) {
    if (failed(builder.requireBroadcastsTo(node[2].shape, shape)))
      return failure();
    terms.push_back(node[2]);
  }
  if (terms.size() == 1 && alpha == 1)
    return node.setOutput(terms.front());
  return node.setOutput(
      builder.mapTo(shape, type, terms, [&](ScalarBuilder &b, ValueRange x) {
        Value result = b.mul(x[0], b.constant(x[0], alpha));
        if (x.size() == 1)
          return result;
        return b.add(result, b.mul(x[1], b.constant(x[1], beta)));
      }));
}

void asp::addMatMulOps(OpTable &table) {
  table["Gemm"] = {importGemm, 2, 3, TypeClass::Number, /*isHomogeneous=*/true};
  table["MatMul"] = {importMatMul, 2, 2, TypeClass::Number,
                     /*isHomogeneous=*/true};
}
