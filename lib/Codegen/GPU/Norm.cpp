//===- Norm.cpp - Normalisation on a GPU ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A warp takes a row, or a whole block does if rows are long. The variance is
// summed around the mean in a second pass, which finds the row in the cache.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;

static constexpr int64_t kWarps = 4;
static constexpr int64_t kLongestRowForWarp = 1024;

namespace {
class NormGenerator : public Generator {
public:
  template <typename OpTy>
  explicit NormGenerator(OpTy op)
      : input(op.getInput()), scale(op.getScale()), bias(op.getBias()),
        results(op->getResults()), epsilon(op.getEpsilon().convertToDouble()),
        rms(op.getRms()) {
    int64_t length = op.getInput().getType().getShape().back();
    width = chooseVectorWidth(length);
    threadsPerRow =
        length > kLongestRowForWarp ? kWarps * kWarpSize : kWarpSize;
    Builder types(op);
    sumType = getElementTypeOrSelf(op.getInput()).isF64() ? types.getF64Type()
                                                          : types.getF32Type();
  }

  int64_t getNumThreads() const override { return kWarps * kWarpSize; }
  int64_t getSharedBytes() const override {
    return threadsPerRow > kWarpSize ? kWarps * sizeof(double) : 0;
  }
  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const override {
    return countRows(builder, arguments).ceilDiv(getRowsPerBlock());
  }
  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int block) const override {
    Int row = block * getRowsPerBlock() + builder.getThread() / threadsPerRow;
    builder.when(row < countRows(builder, arguments),
                 [&] { emitRow(builder, arguments, row); });
  }

private:
  int64_t getRowsPerBlock() const { return getNumThreads() / threadsPerRow; }
  Int countRows(CodeBuilder &builder, const KernelArguments &arguments) const {
    return builder.product(
        ArrayRef(arguments.getBuffer(input).sizes).drop_back());
  }

  Values walkRow(DeviceBuilder &builder, Int length, ValueRange initial,
                 function_ref<Values(Int, ValueRange)> body) const;
  Value sumThreads(DeviceBuilder &builder, Value value) const;
  Value average(DeviceBuilder &builder, Int length,
                function_ref<Value(Int)> term) const;
  void emitRow(DeviceBuilder &builder, const KernelArguments &arguments,
               Int row) const;

  Value input, scale, bias;
  /// Each is the one before, rounded.
  ResultRange results;
  double epsilon;
  bool rms;
  int64_t width, threadsPerRow;
  Type sumType;
};
} // namespace

/// Visits the first columns of this thread's vectors.
Values
NormGenerator::walkRow(DeviceBuilder &builder, Int length, ValueRange initial,
                       function_ref<Values(Int, ValueRange)> body) const {
  // The rounds in which all threads take part can be unrolled.
  int64_t step = threadsPerRow * width;
  Int offset = builder.getThread() % threadsPerRow * width;
  Int whole = length / step * step;
  Values carried = builder.loop(builder.index(0), whole, step, initial,
                                [&](Int first, ValueRange values) {
                                  return body(first + offset, values);
                                });
  return builder.loop(whole + offset, length, step, carried, body);
}

/// Adds up `value` over the threads of a row.
Value NormGenerator::sumThreads(DeviceBuilder &builder, Value value) const {
  value = builder.reduceLanes(value, kWarpSize, [&](Value lhs, Value rhs) {
    return builder.add(lhs, rhs);
  });
  if (threadsPerRow == kWarpSize)
    return value;

  Pointer warpSums = builder.getShared().as(sumType);
  builder.when(builder.getLane().equals(0),
               [&] { (warpSums + builder.getWarp()).store(value); });
  builder.barrier();
  Value sum = vector::ReductionOp::create(builder, vector::CombiningKind::ADD,
                                          warpSums.load(kWarps));
  builder.barrier();
  return sum;
}

/// The mean over a row of `term`, which gives the vector at a column.
Value NormGenerator::average(DeviceBuilder &builder, Int length,
                             function_ref<Value(Int)> term) const {
  Value zero = builder.floatConstant(VectorType::get(width, sumType), 0);
  Values sums = walkRow(builder, length, zero, [&](Int column, ValueRange sum) {
    return Values{builder.add(sum.front(), term(column))};
  });
  Value total = sumThreads(
      builder, vector::ReductionOp::create(builder, vector::CombiningKind::ADD,
                                           sums.front()));
  Value count = arith::UIToFPOp::create(builder, sumType,
                                        length.cast(builder.getI64Type()));
  return arith::DivFOp::create(builder, total, count);
}

void NormGenerator::emitRow(DeviceBuilder &builder,
                            const KernelArguments &arguments, Int row) const {
  Int length = arguments.getBuffer(input).sizes.back();
  auto load = [&](Value tensor, Int offset) {
    return builder.castFloat(
        (arguments.getBuffer(tensor).data + offset).load(width), sumType);
  };
  auto loadInput = [&](Int column) {
    return load(input, row * length + column);
  };

  Value mean = rms ? builder.floatConstant(sumType, 0)
                   : average(builder, length, loadInput);
  auto loadCentred = [&](Int column) {
    return builder.subtract(loadInput(column), builder.splat(mean, width));
  };
  Value variance = average(builder, length, [&](Int column) {
    Value centred = loadCentred(column);
    return builder.multiply(centred, centred);
  });
  Value factor = math::RsqrtOp::create(
      builder, builder.add(variance, builder.floatConstant(sumType, epsilon)));

  walkRow(builder, length, {}, [&](Int column, ValueRange) {
    Value value =
        builder.multiply(loadCentred(column), builder.splat(factor, width));
    if (scale)
      value = builder.multiply(value, load(scale, column));
    if (bias)
      value = builder.add(value, load(bias, column));
    for (Value result : results) {
      Pointer address =
          arguments.getBuffer(result).data + (row * length + column);
      value = builder.castFloat(value, address.getElementType());
      address.store(value);
    }
    return Values();
  });
}

std::unique_ptr<Generator> mlir::asp::createNormGenerator(Operation *op) {
  if (auto norm = dyn_cast<NormOp>(op))
    return std::make_unique<NormGenerator>(norm);
  return std::make_unique<NormGenerator>(cast<NormAndRoundOp>(op));
}
