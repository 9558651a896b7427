//===- LowerQuantizationOps.cpp - Reference lowering of quantisers --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::asp;

/// Selects rather than `arith.maximumf`, because it is one instruction.
static Scalar saturate(ImplicitLocOpBuilder &builder, const Grid &grid,
                       Scalar code) {
  if (!grid.codeType.isInteger())
    return code.max(grid.getLowestCode()).min(grid.getHighestCode());
  Scalar lowest = code.constant(grid.getLowestCode());
  Scalar highest = code.constant(grid.getHighestCode());
  code = {builder,
          arith::SelectOp::create(builder, code > lowest, code, lowest)};
  return {builder,
          arith::SelectOp::create(builder, highest > code, code, highest)};
}

static Value lower(ImplicitLocOpBuilder &builder, QuantizeOp op) {
  Grid grid = op.getGrid();
  Type type = grid.getStorageType();
  return mapOnGrid(builder, op.getInput(), grid, type,
                   [&](ValueRange inputs, const GridPoint &point) -> Value {
                     Scalar code =
                         saturate(builder, grid, point.round(inputs.front()));
                     if (!type.isInteger())
                       return code.to(type);
                     Value wide = arith::FPToSIOp::create(
                         builder, builder.getI32Type(), code);
                     return arith::TruncIOp::create(builder, type, wide);
                   });
}

static Value lower(ImplicitLocOpBuilder &builder, DequantizeOp op) {
  Type type = op.getType().getElementType();
  return mapOnGrid(
      builder, op.getInput(), op.getGrid(), type,
      [&](ValueRange inputs, const GridPoint &point) {
        return point.dequantize(point.read(inputs.front())).to(type);
      });
}

static Value lower(ImplicitLocOpBuilder &builder, FakeQuantOp op) {
  Grid grid = op.getGrid();
  Type type = op.getType().getElementType();
  return mapOnGrid(builder, op.getInput(), grid, type,
                   [&](ValueRange inputs, const GridPoint &point) {
                     Scalar code =
                         saturate(builder, grid, point.round(inputs.front()));
                     if (!grid.codeType.isInteger())
                       code = point.read(code.to(grid.codeType));
                     return point.dequantize(code).to(type);
                   });
}

static Value lower(ImplicitLocOpBuilder &, ObserveOp op) {
  return op.getInput();
}

LogicalResult asp::lowerQuantizationOp(RewriterBase &rewriter, Operation *op) {
  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  builder.setInsertionPoint(op);
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<DequantizeOp, FakeQuantOp, ObserveOp, QuantizeOp>([&](auto typed) {
        rewriter.replaceOp(op, builder.createOrFold<tensor::CastOp>(
                                   typed.getType(), lower(builder, typed)));
        return success();
      })
      .Default([](Operation *) { return failure(); });
}
