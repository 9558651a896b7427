//===- ScatterAdd.cpp - Code for asp.scatter_add --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/ScatterAdd.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;

void asp::emitScatterAdd(CodeBuilder &builder, const KernelArguments &arguments,
                         ScatterAddOp op, Int band, Int numBands,
                         ColumnWalker forEachColumn) {
  const Buffer &table = arguments.getBuffer(op.getResult());
  const Buffer &updates = arguments.getBuffer(op.getUpdates());
  Int numRows = table.sizes[0], numColumns = table.sizes[1];
  Int begin = band * numRows / numBands, end = (band + 1) * numRows / numBands;

  builder.loop(begin, end, 1, [&](Int row) {
    forEachColumn([&](Int column, const PayloadPosition &position) {
      Value zero = builder.floatConstant(table.data.getElementType(), 0);
      (table.data + row * numColumns + column)
          .store(position.lanes ? builder.splat(zero, position.lanes) : zero,
                 position.mask);
    });
  });

  builder.loop(builder.index(0), updates.sizes[0], 1, [&](Int update) {
    Int row =
        builder
            .wrap((arguments.getBuffer(op.getIndices()).data + update).load())
            .cast(builder.getIndexType());
    // As an unsigned number, a row before the band is too large.
    Value isInBand = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult,
                                           row - begin, end - begin);
    builder.when(isInBand, [&] {
      forEachColumn([&](Int column, const PayloadPosition &position) {
        Pointer target = table.data + row * numColumns + column;
        Value sum = loadLanes(builder, target, builder.index(1), position);
        Value term =
            loadLanes(builder, updates.data + update * numColumns + column,
                      builder.index(1), position);
        target.store(arith::AddFOp::create(builder, sum, term), position.mask);
      });
    });
  });
}
