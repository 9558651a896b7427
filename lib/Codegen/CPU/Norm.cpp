//===- Norm.cpp - Layer and RMS normalisation -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tasks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

namespace {
class NormGenerator : public TaskGenerator {
public:
  NormGenerator(NormOp op, const Context &context)
      : TaskGenerator(context), op(op) {
    ArrayRef<Int> sizes = arguments.getBuffer(op.getInput()).sizes;
    numRows = b.product(sizes.drop_back());
    length = sizes.back();
    rowsPerTask = getRowsPerTask(length);
    // Four registers of partial sums hide the latency of an addition.
    Type elementType = op.getInput().getType().getElementType();
    type = VectorType::get(4 * lanes,
                           elementType.isF64() ? elementType : b.getF32Type());
  }

  Int countTasks() override { return numRows.ceilDiv(rowsPerTask); }

  void emitTask(Int task) override {
    b.loop(task * rowsPerTask, ((task + 1) * rowsPerTask).min(numRows), 1,
           [&](Int row) { emitRow(row * length); });
  }

private:
  Value load(Value tensor, Int offset, Value mask) {
    Pointer address = arguments.getBuffer(tensor).data + offset;
    return b.castFloat(address.load(type.getNumElements(), mask),
                       type.getElementType());
  }

  /// The mean over a row of what `getTerms` gives for each vector of it.
  Value emitMean(function_ref<Value(Int, Value)> getTerms) {
    Value sums = forEachVector(
        b, length, type.getNumElements(), b.floatConstant(type, 0.0),
        [&](Int column, Value mask, ValueRange carried) {
          Value next =
              arith::AddFOp::create(b, carried[0], getTerms(column, mask));
          return Values{
              mask ? arith::SelectOp::create(b, mask, next, carried[0]) : next};
        })[0];
    Value sum = vector::ReductionOp::create(b, vector::CombiningKind::ADD, sums,
                                            arith::FastMathFlags::reassoc);
    return arith::DivFOp::create(
        b, sum,
        arith::SIToFPOp::create(b, sum.getType(), length.cast(b.getI64Type())));
  }

  void emitRow(Int start) {
    int64_t width = type.getNumElements();
    Value mean;
    auto loadCentred = [&](Int column, Value mask) -> Value {
      Value value = load(op.getInput(), start + column, mask);
      return mean ? arith::SubFOp::create(b, value, mean) : value;
    };
    if (!op.getRms())
      mean = b.splat(emitMean(loadCentred), width);

    Value variance = emitMean([&](Int column, Value mask) {
      Value centred = loadCentred(column, mask);
      return arith::MulFOp::create(b, centred, centred);
    });
    Value epsilon =
        b.floatConstant(variance.getType(), op.getEpsilon().convertToDouble());
    Value factor = b.splat(
        math::RsqrtOp::create(b, arith::AddFOp::create(b, variance, epsilon)),
        width);

    Pointer results = arguments.getBuffer(op.getResult()).data + start;
    forEachVector(b, length, width, [&](Int column, Value mask) {
      Value value = arith::MulFOp::create(b, loadCentred(column, mask), factor);
      if (op.getScale())
        value =
            arith::MulFOp::create(b, value, load(op.getScale(), column, mask));
      if (op.getBias())
        value =
            arith::AddFOp::create(b, value, load(op.getBias(), column, mask));
      (results + column)
          .store(b.castFloat(value, results.getElementType()), mask);
    });
  }

  NormOp op;
  Int numRows, length, rowsPerTask;
  VectorType type;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(NormOp op, const TaskGenerator::Context &context) {
  return std::make_unique<NormGenerator>(op, context);
}
