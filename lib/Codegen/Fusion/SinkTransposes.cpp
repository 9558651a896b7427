//===- SinkTransposes.cpp - Keeps the layout that a product gives ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// A tensor whose dimension `order[i]` is dimension `i` of `source`.
struct Transposed {
  Value source;
  SmallVector<unsigned> order;
};

class TransposeSinker {
public:
  explicit TransposeSinker(MLIRContext *context) : rewriter(context) {}

  void visit(linalg::GenericOp op) {
    if (AffineMap map = getCopyMap(op))
      return noteTranspose(op, map);
    if (op.getNumResults() != 1 || !op.hasPureTensorSemantics())
      return;
    SmallVector<OpOperand *> reads = getFullReads(op);
    if (!reads.empty() && haveOneOrder(reads))
      sink(op, reads);
  }

  /// An epilogue can read its extras in any order.
  void visit(MaskedMatmulOp op) {
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    for (OpOperand &extra : op.getExtrasMutable())
      if (transposed.contains(extra.get()))
        readSource(extra, maps);
    op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  }

private:
  /// Has `read` skip its transpose. `maps` belong to the op that reads.
  void readSource(OpOperand &read, MutableArrayRef<AffineMap> maps) const {
    const auto &[source, order] = transposed.at(read.get());
    read.set(source);
    if (auto extract = dyn_cast<tensor::ExtractOp>(read.getOwner())) {
      SmallVector<Value> indices;
      for (unsigned dim : order)
        indices.push_back(extract.getIndices()[dim]);
      return extract.getIndicesMutable().assign(indices);
    }
    AffineMap &map = maps[read.getOperandNumber()];
    map = map.getSubMap(order);
  }

  void noteTranspose(linalg::GenericOp op, AffineMap map) {
    Value source = op.getInputs().front();
    // A matrix may be a gradient, which is best left as its weight lies.
    if (map.isPermutation() && map.getNumDims() > 2 &&
        source.getDefiningOp<MaskedMatmulOp>())
      transposed[op.getResult(0)] = {source, getLoops(map)};
  }

  /// The tensors of the result's rank that `op` reads, as inputs or in its
  /// payload. One that extends along a single dimension has no layout.
  static SmallVector<OpOperand *> getFullReads(linalg::GenericOp op) {
    SmallVector<OpOperand *> reads = op.getDpsInputOperands();
    op.walk([&](tensor::ExtractOp extract) {
      reads.push_back(&extract.getTensorMutable());
    });
    int64_t rank = op.getRank(op.getDpsInitOperand(0));
    llvm::erase_if(reads, [&](OpOperand *read) {
      auto type = dyn_cast<RankedTensorType>(read->get().getType());
      return !type || type.getRank() != rank ||
             llvm::count(type.getShape(), 1) >= rank - 1;
    });
    return reads;
  }

  bool haveOneOrder(ArrayRef<OpOperand *> reads) const {
    return llvm::all_of(reads, [&](OpOperand *read) {
      return transposed.contains(read->get()) &&
             transposed.at(read->get()).order ==
                 transposed.at(reads.front()->get()).order;
    });
  }

  /// Has `op` read the sources of `reads` and write in their order.
  void sink(linalg::GenericOp op, ArrayRef<OpOperand *> reads) {
    SmallVector<unsigned> order = transposed.at(reads.front()->get()).order;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    for (OpOperand *read : reads)
      readSource(*read, maps);
    maps.back() = maps.back().getSubMap(order);
    op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));

    OpOperand *init = op.getDpsInitOperand(0);
    Value initial =
        op.payloadUsesValueFromOperand(init) ? init->get() : Value();
    auto plain = llvm::to_vector(llvm::seq<unsigned>(order.size()));
    Value restored = transposeResult(rewriter, op, plain, order);
    if (initial) {
      rewriter.setInsertionPoint(op);
      init->set(buildTranspose(rewriter, op.getLoc(), initial, plain, order));
    }
    transposed[restored] = {op.getResult(0), order};
  }

  IRRewriter rewriter;
  DenseMap<Value, Transposed> transposed;
};

struct SinkTransposesPass
    : asp::impl::SinkTransposesPassBase<SinkTransposesPass> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa<linalg::GenericOp, MaskedMatmulOp>(op))
        ops.push_back(op);
    });
    TransposeSinker sinker(&getContext());
    for (Operation *op : ops)
      TypeSwitch<Operation *>(op).Case<linalg::GenericOp, MaskedMatmulOp>(
          [&](auto op) { sinker.visit(op); });
  }
};
} // namespace
