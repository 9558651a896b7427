//===- StripDecoder.cpp - Multiplies by packed strips ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StripDecoder.h"

#include "Tasks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::ByteProduct;
using sparse_opt::StripLayout;

/// With this few tokens, a step is so short that loop overhead would show.
/// With more, unrolling only spills registers.
static constexpr size_t kFewTokens = 2;

static Value getZero(CodeBuilder &b, Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

/// Splats `constant` to the type of the integer vector `like`.
static Value splatLike(CodeBuilder &b, Value like, int64_t constant) {
  auto type = cast<VectorType>(like.getType());
  Attribute element = b.getIntegerAttr(type.getElementType(), constant);
  return arith::ConstantOp::create(b, DenseElementsAttr::get(type, element));
}

template <typename OpTy>
static Value withConstant(CodeBuilder &b, Value vector, int64_t constant) {
  return b.createOrFold<OpTy>(vector, splatLike(b, vector, constant));
}

/// Signed bytes as `VectorUnit::dot` takes them on the left, where an unsigned
/// operand has 128 added.
static Value asLeftOperand(CodeBuilder &b, Value bytes, ByteProduct product) {
  if (product == ByteProduct::Signed)
    return bytes;
  return withConstant<arith::XOrIOp>(b, bytes, -128);
}

RoundedVector cpu::roundToIntegers(CodeBuilder &b, Value activations,
                                   IntegerType codeType) {
  Type f32 = b.getF32Type();
  Value values = b.castFloat(activations, f32);
  auto type = cast<VectorType>(values.getType());
  auto getBits = [&](Value floats) {
    return arith::BitcastOp::create(b, type.clone(b.getI32Type()), floats);
  };

  // Magnitudes order as their bits do, and a NaN is the largest.
  Value largest =
      vector::ReductionOp::create(b, vector::CombiningKind::MAXSI,
                                  getBits(math::AbsFOp::create(b, values)));
  Value scale = arith::MaximumFOp::create(
      b,
      arith::DivFOp::create(
          b, arith::BitcastOp::create(b, f32, largest),
          b.floatConstant(
              f32, static_cast<double>(llvm::maxIntN(codeType.getWidth())))),
      b.floatConstant(f32, std::numeric_limits<float>::min()));

  // Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.
  Value inverse = arith::DivFOp::create(b, b.floatConstant(f32, 1), scale);
  Value rounded =
      vector::FMAOp::create(b, values, b.splat(inverse, type.getNumElements()),
                            b.floatConstant(type, 0x1.8p23));
  Value codes =
      arith::TruncIOp::create(b, type.clone(codeType), getBits(rounded));
  return {codes, scale};
}

Values StripDecoder::forEachStep(
    Pointer run, int64_t unroll, ValueRange sums,
    function_ref<void(const Step &, MutableArrayRef<Value>)> apply) const {
  // The processor's own prefetcher stops at the end of each page.
  constexpr int64_t kPrefetchBytes = 1024;
  prefetch(b, run + kPrefetchBytes, layout.getRunBytes());

  Values initial = sums;
  if (layout.sparse)
    initial.push_back(run.as(b.getI32Type()).load(layout.lanes));
  auto emitSteps = [&](Int first, ValueRange carried) {
    Values next = carried;
    Value positions = layout.sparse ? next.pop_back_val() : Value();
    for (int64_t offset = 0; offset < unroll; ++offset) {
      apply({first, offset, positions}, next);
      if (positions)
        positions = withConstant<arith::ShRUIOp>(b, positions,
                                                 StripLayout::kPositionBits);
    }
    if (positions)
      next.push_back(positions);
    return next;
  };
  Values results = unroll == layout.getRunSteps()
                       ? emitSteps(b.index(0), initial)
                       : b.loop(b.index(0), b.index(layout.getRunSteps()),
                                unroll, initial, emitSteps);
  results.truncate(sums.size());
  return results;
}

Value StripDecoder::getColumns(const Step &step) const {
  if (!layout.sparse)
    return unit.constant(b.getI8Type(), {0, 1, 2, 3});
  Value positions = withConstant<arith::AndIOp>(
      b, unit.bitcast(step.positions, b.getI8Type()), 3);
  return arith::OrIOp::create(b, positions,
                              unit.constant(b.getI8Type(), {0, 0, 4, 4}));
}

Value StripDecoder::loadBytes(Pointer bytes, const Step &step,
                              Value columns) const {
  int64_t depth = layout.getRunDepth() / layout.getRunSteps();
  Pointer table = bytes + step.first * depth + step.offset * depth;
  return layout.sparse ? unit.pickBytes(table, depth, columns)
                       : unit.repeat(table, depth);
}

//===----------------------------------------------------------------------===//
// f32
//===----------------------------------------------------------------------===//

namespace {
/// Has `Base` take its activations as they are, a run of `f32` to a block.
template <typename Base>
class WithFloatBlocks : public Base {
public:
  using Base::Base;

  int64_t getBlockDepth() const override { return this->layout.getRunDepth(); }
  int64_t getBlockBytes() const override {
    return getBlockDepth() * sizeof(float);
  }

  void prepare(Pointer block, Value activations) const override {
    Type f32 = this->b.getF32Type();
    block.as(f32).store(this->b.castFloat(activations, f32));
  }
};

class FloatDecoder : public WithFloatBlocks<StripDecoder> {
public:
  using WithFloatBlocks::WithFloatBlocks;

  Values multiply(Pointer record, Pointer blocks,
                  ValueRange sums) const override {
    Pointer values = (record + layout.getValuesOffset()).as(b.getF32Type());
    auto apply = [&](const Step &step, MutableArrayRef<Value> sums) {
      Value weights =
          (values + step.first * layout.lanes + step.offset * layout.lanes)
              .load(layout.lanes);
      for (auto [token, sum] : llvm::enumerate(sums)) {
        Pointer block = (blocks + token * getBlockBytes()).as(b.getF32Type());
        Value activations =
            layout.sparse
                ? unit.pickFloats(block + (step.first + step.offset) / 2 * 4,
                                  step.positions)
                : unit.repeat(block + step.first + step.offset, 1);
        sum = vector::FMAOp::create(b, weights, activations, sum);
      }
    };
    // Two steps pick from the same activations, if registers can hold them.
    int64_t unroll = sums.size() <= kFewTokens       ? 8
                     : sums.size() <= 2 * kFewTokens ? 2
                                                     : 1;
    return forEachStep(record, unroll, sums, apply);
  }
};

//===----------------------------------------------------------------------===//
// i8
//===----------------------------------------------------------------------===//

class ByteDecoder : public StripDecoder {
public:
  using StripDecoder::StripDecoder;

  int64_t getBlockBytes() const override {
    return getBlockDepth() * (product == ByteProduct::Magnitudes ? 2 : 1);
  }

  void prepare(Pointer block, Value activations) const override {
    if (product != ByteProduct::Magnitudes)
      return block.store(asLeftOperand(b, activations, product));
    // The activations of each step are followed by their complements.
    SmallVector<int64_t> mask;
    for (int64_t first = 0; first < getBlockDepth(); first += getStepDepth())
      for (int64_t start : {first, getBlockDepth() + first})
        llvm::append_range(mask, llvm::seq(start, start + getStepDepth()));
    block.store(vector::ShuffleOp::create(
        b, activations, withConstant<arith::XOrIOp>(b, activations, -1), mask));
  }

  Values multiply(Pointer record, Pointer blocks,
                  ValueRange sums) const override {
    int64_t bytes = layout.getVectorBytes();
    auto apply = [&](const Step &step, MutableArrayRef<Value> sums) {
      Value weights = (record + step.first * bytes +
                       (layout.getValuesOffset() + step.offset * bytes))
                          .load(bytes);
      Value columns = getColumns(step);
      if (product == ByteProduct::Magnitudes)
        return applyMagnitudes(step, weights, columns, blocks, sums);
      for (auto [token, sum] : llvm::enumerate(sums))
        sum = unit.dot(
            sum, loadBytes(blocks + token * getBlockBytes(), step, columns),
            weights);
    };
    return forEachStep(record,
                       sums.size() > kFewTokens ? 1 : layout.getRunSteps(),
                       sums, apply);
  }

private:
  int64_t getStepDepth() const {
    return getBlockDepth() / layout.getRunSteps();
  }

  /// The shuffle that picks an activation also applies the weight's sign.
  void applyMagnitudes(const Step &step, Value weights, Value columns,
                       Pointer blocks, MutableArrayRef<Value> sums) const {
    Value isNegative = arith::CmpIOp::create(b, arith::CmpIPredicate::slt,
                                             weights, splatLike(b, weights, 0));
    Value indices = arith::SelectOp::create(
        b, isNegative, withConstant<arith::OrIOp>(b, columns, getStepDepth()),
        columns);
    Value magnitudes = math::AbsIOp::create(b, weights);
    int64_t size = 2 * getStepDepth();
    Pointer tables = blocks + step.first * size + step.offset * size;
    for (auto [token, sum] : llvm::enumerate(sums))
      sum = unit.dot(
          sum, magnitudes,
          unit.pickBytes(tables + token * getBlockBytes(), size, indices));
  }
};

//===----------------------------------------------------------------------===//
// i4
//===----------------------------------------------------------------------===//

/// A block holds activations that are rounded to bytes, and then their scale.
/// It spans at most eight steps, so its products fit in short sums, and the
/// sums of its weights in bytes.
class NibbleDecoder : public StripDecoder {
public:
  using StripDecoder::StripDecoder;

  int64_t getBlockDepth() const override {
    int64_t twoRuns = 2 * layout.getRunDepth();
    return layout.group % twoRuns == 0 ? twoRuns : layout.getRunDepth();
  }

  int64_t getBlockBytes() const override {
    return getBlockDepth() + sizeof(float);
  }

  void prepare(Pointer block, Value activations) const override {
    auto [codes, scale] = roundToIntegers(b, activations, b.getI8Type());
    (block + getBlockDepth()).as(b.getF32Type()).store(scale);
    block.store(asLeftOperand(b, codes, product));
  }

  Values multiply(Pointer record, Pointer blocks,
                  ValueRange sums) const override {
    Value scales = record.as(b.getF32Type()).load(layout.lanes);
    Value zeroPoints = loadZeroPoints(record);
    int64_t blockRuns = getBlockDepth() / layout.getRunDepth();
    auto emitBlock = [&](Int index, ValueRange carried) {
      Pointer runs = record + layout.getRunsOffset() +
                     index * (blockRuns * layout.getRunBytes());
      Pointer first = blocks + index * getBlockStride();

      // The products of each token, and then the sums of the weights in bytes.
      Value zero = getZero(b, unit.getShortSumsType());
      Value zeroBytes = unit.constant(b.getI8Type(), 0);
      Values products(sums.size(), zero);
      products.push_back(zeroBytes);
      for (int64_t run = 0; run < blockRuns; ++run)
        products = multiplyRun(runs + run * layout.getRunBytes(), zeroPoints,
                               first + run * layout.getRunDepth(), products);

      // What activations of zero give is due to the operands' offset.
      Value excess = unit.dotShort(zero, asLeftOperand(b, zeroBytes, product),
                                   products.back());
      Values next = carried;
      for (auto [token, sum] : llvm::enumerate(next)) {
        Value exact =
            unit.widen(arith::SubIOp::create(b, products[token], excess));
        Pointer scale = first + (token * getBlockBytes() + getBlockDepth());
        sum = vector::FMAOp::create(
            b, arith::SIToFPOp::create(b, sum.getType(), exact),
            arith::MulFOp::create(b, scales,
                                  unit.repeat(scale.as(b.getF32Type()), 1)),
            sum);
      }
      return next;
    };
    return b.loop(b.index(0), b.index(layout.group / getBlockDepth()), 1, sums,
                  emitBlock);
  }

protected:
  /// Each feature's zero point, in every byte of its lane.
  Value loadZeroPoints(Pointer record) const {
    if (!layout.zeroPoints)
      return unit.constant(b.getI8Type(), StripLayout::kCodeOffset);
    Value bytes = (record + layout.getZeroPointsOffset()).load(layout.lanes);
    SmallVector<int64_t> mask;
    for (int64_t i = 0; i < layout.getVectorBytes(); ++i)
      mask.push_back(i / StripLayout::kLaneBytes);
    return vector::ShuffleOp::create(b, bytes, bytes, mask);
  }

  /// The weights of a step as signed bytes, without their scale.
  Value loadWeights(Pointer run, const Step &step, Value zeroPoints) const {
    Pointer address =
        run + step.first * (layout.getVectorBytes() / 2) +
        (layout.getValuesOffset() + step.offset / 2 * layout.getVectorBytes());
    Value nibbles = withConstant<arith::ShRUIOp>(
        b, address.as(b.getI32Type()).load(layout.lanes), step.offset % 2 * 4);
    Value codes = withConstant<arith::AndIOp>(
        b, unit.bitcast(nibbles, b.getI8Type()), 15);
    return arith::SubIOp::create(b, codes, zeroPoints);
  }

private:
  Values multiplyRun(Pointer run, Value zeroPoints, Pointer activations,
                     ValueRange products) const {
    auto apply = [&](const Step &step, MutableArrayRef<Value> sums) {
      Value weights = loadWeights(run, step, zeroPoints);
      Value columns = getColumns(step);
      for (auto [token, sum] : llvm::enumerate(sums.drop_back()))
        sum = unit.dotShort(
            sum,
            loadBytes(activations + token * getBlockBytes(), step, columns),
            weights);
      sums.back() = arith::AddIOp::create(b, sums.back(), weights);
    };
    bool isFew = products.size() - 1 <= kFewTokens;
    return forEachStep(run, isFew ? layout.getRunSteps() : 2, products, apply);
  }
};

/// Reads the same records, but widens the weights and leaves activations exact.
class ExactNibbleDecoder : public WithFloatBlocks<NibbleDecoder> {
public:
  using WithFloatBlocks::WithFloatBlocks;

  Values multiply(Pointer record, Pointer blocks,
                  ValueRange sums) const override {
    Value scales = record.as(b.getF32Type()).load(layout.lanes);
    Value zeroPoints = loadZeroPoints(record);
    auto emitRun = [&](Int index, ValueRange carried) {
      Pointer run =
          record + layout.getRunsOffset() + index * layout.getRunBytes();
      return forEachStep(
          run, 2, carried, [&](const Step &step, MutableArrayRef<Value> sums) {
            applyStep(step, loadWeights(run, step, zeroPoints), scales,
                      blocks + index * getBlockStride(), sums);
          });
    };
    return b.loop(b.index(0), b.index(layout.group / getBlockDepth()), 1, sums,
                  emitRun);
  }

private:
  void applyStep(const Step &step, Value bytes, Value scales, Pointer blocks,
                 MutableArrayRef<Value> sums) const {
    int64_t depth = layout.getRunDepth() / layout.getRunSteps();
    for (int64_t slot = 0; slot < StripLayout::kLaneBytes; ++slot) {
      Value code = withConstant<arith::ShLIOp>(
          b, unit.bitcast(bytes, b.getI32Type()), 24 - 8 * slot);
      code = withConstant<arith::ShRSIOp>(b, code, 24);
      Value weights = arith::MulFOp::create(
          b, arith::SIToFPOp::create(b, scales.getType(), code), scales);
      Value positions =
          layout.sparse
              ? withConstant<arith::ShRUIOp>(b, step.positions, 8 * slot)
              : Value();
      for (auto [token, sum] : llvm::enumerate(sums)) {
        Pointer first = (blocks + token * getBlockBytes()).as(b.getF32Type()) +
                        (step.first + step.offset) * depth;
        Value activations =
            layout.sparse ? unit.pickFloats(first + slot / 2 * 4, positions)
                          : unit.repeat(first + slot, 1);
        sum = vector::FMAOp::create(b, weights, activations, sum);
      }
    }
  }
};
} // namespace

std::unique_ptr<StripDecoder> StripDecoder::create(CodeBuilder &builder,
                                                   CPUStripsAttr schedule,
                                                   const StripLayout &layout,
                                                   bool isExact) {
  if (layout.bits == 4 && isExact)
    return std::make_unique<ExactNibbleDecoder>(builder, schedule, layout);
  if (layout.bits == 4)
    return std::make_unique<NibbleDecoder>(builder, schedule, layout);
  if (layout.bits == 8)
    return std::make_unique<ByteDecoder>(builder, schedule, layout);
  return std::make_unique<FloatDecoder>(builder, schedule, layout);
}
