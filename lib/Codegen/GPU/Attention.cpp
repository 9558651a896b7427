//===- Attention.cpp - Fused attention on tensor cores --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes 64 queries, 16 to a warp, and streams the keys and values past
// them. Scores never leave the registers: the softmax is kept relative to the
// greatest score so far, and rescaled when that grows (Dao, FlashAttention-2).
//
// A thread holds two rows of each `mma` result: its sums 0 and 1 belong to one
// query, and 2 and 3 to the query eight below. A quad of lanes shares the rows.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "SharedTile.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;

static constexpr int64_t kQueries = 64;
static constexpr int64_t kQuadSize = 4;
static constexpr double kInfinity = std::numeric_limits<double>::infinity();

namespace {
/// Shared memory holds the queries, and two stages of keys and values.
struct AttentionTiles {
  explicit AttentionTiles(AttentionOp op)
      : depth(pad(op.getQuery())), valueDepth(pad(op.getValue())),
        keys(std::max(depth, valueDepth) > 128 ? 32 : 64) {}

  static int64_t pad(TypedValue<RankedTensorType> operand) {
    return llvm::alignTo(
        std::max<int64_t>(operand.getType().getShape().back(), 1), 16);
  }
  int64_t getQueryBytes() const {
    return SharedTile::getBytes(kQueries, depth);
  }
  int64_t getKeyBytes() const { return SharedTile::getBytes(keys, depth); }
  int64_t getStageBytes() const {
    return getKeyBytes() + SharedTile::getBytes(keys, valueDepth);
  }

  int64_t depth, valueDepth, keys;
};

/// A thread's part of the attention to the keys so far.
struct RunningSoftmax {
  explicit RunningSoftmax(ValueRange values)
      : maxima(values.take_front(2)), totals(values.slice(2, 2)),
        output(values.drop_front(4)) {}

  Values flatten() const {
    return llvm::to_vector(llvm::concat<const Value>(maxima, totals, output));
  }

  /// For each row: the greatest score, and the sum of this thread's weights.
  Values maxima, totals;
  /// The weighted sum of values.
  Values output;
};

class AttentionBlock {
public:
  AttentionBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 AttentionOp op, Int index);
  void emit();

private:
  /// An operand at this block's batch.
  GlobalMatrix getMatrix(OpOperand &operand, unsigned rowLoop,
                         unsigned columnLoop) const;
  SharedTile getQueryTile() const {
    return {builder, builder.getShared(), kQueries, tiles.depth};
  }
  Pointer getStage(Int firstKey) const {
    return builder.getShared() + tiles.getQueryBytes() +
           firstKey / tiles.keys % 2 * tiles.getStageBytes();
  }
  SharedTile getKeyTile(Int firstKey) const {
    return {builder, getStage(firstKey), tiles.keys, tiles.depth};
  }
  SharedTile getValueTile(Int firstKey) const {
    return {builder, getStage(firstKey) + tiles.getKeyBytes(), tiles.keys,
            tiles.valueDepth};
  }

  /// Where this thread's sum at `position` lies in a row of `mma` results.
  static int64_t getRow(int64_t position) { return position / 2 % 2; }
  Int getQuery(int64_t position) const {
    return firstQuery + builder.getWarp() * 16 + builder.getLane() / kQuadSize +
           getRow(position) * 8;
  }
  Int getColumn(int64_t position) const {
    return builder.getLane() % kQuadSize * 2 +
           (position / 4 * 8 + position % 2);
  }
  Value constant(double value) const {
    return builder.floatConstant(builder.getF32Type(), value);
  }

  void prefetch(Int firstKey);
  void multiplyInto(Values &sums, int64_t column, ValueRange a, ValueRange b);
  Values multiplyKeys(Int firstKey);
  Values getScores(ValueRange products, Int firstKey);
  Values getWeights(ValueRange scores, RunningSoftmax &softmax);
  void addValues(ValueRange weights, Int firstKey, Values &output);
  void storeResults(const RunningSoftmax &softmax);

  DeviceBuilder &builder;
  const KernelArguments &arguments;
  AttentionOp op;
  AttentionTiles tiles;
  Type operandType;
  SmallVector<Int> sizes, batch;
  Int firstQuery, numKeys;
};
} // namespace

/// The grid: the batch loops, and then the tiles of queries.
static SmallVector<Int> getGrid(const KernelArguments &arguments,
                                AttentionOp op) {
  SmallVector<Int> grid = arguments.getLoopSizes();
  grid.truncate(op.getQueryLoop() + 1);
  grid.back() = grid.back().ceilDiv(kQueries);
  return grid;
}

AttentionBlock::AttentionBlock(DeviceBuilder &builder,
                               const KernelArguments &arguments, AttentionOp op,
                               Int index)
    : builder(builder), arguments(arguments), op(op), tiles(op),
      operandType(getElementTypeOrSelf(op.getQuery())),
      sizes(arguments.getLoopSizes()),
      batch(builder.delinearize(index, getGrid(arguments, op))),
      firstQuery(batch.pop_back_val() * kQueries),
      numKeys(sizes[op.getKeyLoop()]) {}

GlobalMatrix AttentionBlock::getMatrix(OpOperand &operand, unsigned rowLoop,
                                       unsigned columnLoop) const {
  StridedView view = arguments.getView(operand);
  return {view.at(llvm::to_vector(llvm::seq<unsigned>(batch.size())), batch),
          sizes[rowLoop], sizes[columnLoop], view.strides[rowLoop],
          view.strides[columnLoop]};
}

void AttentionBlock::prefetch(Int firstKey) {
  Int zero = builder.index(0);
  getKeyTile(firstKey).fill(
      getMatrix(op.getKeyMutable(), op.getKeyLoop(), op.getDepthLoop()),
      firstKey, zero);
  getValueTile(firstKey).fill(
      getMatrix(op.getValueMutable(), op.getKeyLoop(), op.getValueDepthLoop()),
      firstKey, zero);
  builder.commitCopies();
}

/// Adds a 16x16x16 product to the two results of `sums` from `column`.
void AttentionBlock::multiplyInto(Values &sums, int64_t column, ValueRange a,
                                  ValueRange b) {
  for (int64_t half : {0, 1}) {
    auto result = MutableArrayRef(sums).slice((column / 8 + half) * 4, 4);
    llvm::copy(builder.mma(operandType, a, b.slice(half * 2, 2), result),
               result.begin());
  }
}

Values AttentionBlock::multiplyKeys(Int firstKey) {
  Values products(tiles.keys / 8 * 4, constant(0));
  for (int64_t depth = 0; depth < tiles.depth; depth += 16) {
    Int column = builder.index(depth);
    Values queries = getQueryTile().load(builder.getWarp() * 16, column,
                                         MatrixOrder::ColumnMajor);
    for (int64_t key = 0; key < tiles.keys; key += 16)
      multiplyInto(products, key, queries,
                   getKeyTile(firstKey).load(builder.index(key), column,
                                             MatrixOrder::RowMajor));
  }
  return products;
}

/// Scores stay in natural units. Scaled for `ex2`, a mask of the lowest finite
/// number would overflow, and a row that is all masked would give NaN.
Values AttentionBlock::getScores(ValueRange products, Int firstKey) {
  Value scale = constant(op.getScale().convertToFloat());
  std::optional<GlobalMatrix> bias;
  if (op.getBias())
    bias =
        getMatrix(op.getBiasMutable()[0], op.getQueryLoop(), op.getKeyLoop());

  Values scores;
  for (auto [position, product] : llvm::enumerate(products)) {
    Int key = firstKey + getColumn(position);
    Value score;
    if (bias) {
      Pointer address =
          bias->data +
          getQuery(position).min(bias->rows - 1) * bias->rowStride +
          key.min(numKeys - 1) * bias->columnStride;
      score = math::FmaOp::create(
          builder, product, scale,
          builder.castFloat(address.load(), builder.getF32Type()));
    } else {
      score = builder.multiply(product, scale);
    }
    scores.push_back(
        builder.select(key < numKeys, score, constant(-kInfinity)));
  }
  return scores;
}

/// Brings `softmax` to the scale of the new scores, and returns their weights.
Values AttentionBlock::getWeights(ValueRange scores, RunningSoftmax &softmax) {
  auto max = [&](Value lhs, Value rhs) -> Value {
    return arith::MaxNumFOp::create(builder, lhs, rhs);
  };
  Values maxima = softmax.maxima, origins, decays;
  for (auto [position, score] : llvm::enumerate(scores))
    maxima[getRow(position)] = max(maxima[getRow(position)], score);
  for (int64_t row : {0, 1}) {
    maxima[row] = builder.reduceLanes(maxima[row], kQuadSize, max);
    // While every score is -inf, the weights must be zero rather than NaN.
    Value unset = arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ,
                                        maxima[row], constant(-kInfinity));
    origins.push_back(builder.select(unset, constant(0), maxima[row]));
    decays.push_back(
        builder.fastExp(builder.subtract(softmax.maxima[row], origins[row])));
    softmax.totals[row] = builder.multiply(softmax.totals[row], decays[row]);
  }
  softmax.maxima = maxima;
  for (auto [position, sum] : llvm::enumerate(softmax.output))
    sum = builder.multiply(sum, decays[getRow(position)]);

  Values weights;
  for (auto [position, score] : llvm::enumerate(scores)) {
    int64_t row = getRow(position);
    weights.push_back(builder.fastExp(builder.subtract(score, origins[row])));
    softmax.totals[row] = builder.add(softmax.totals[row], weights.back());
  }
  return weights;
}

void AttentionBlock::addValues(ValueRange weights, Int firstKey,
                               Values &output) {
  for (int64_t key = 0; key < tiles.keys; key += 16) {
    // Two neighbouring results are laid out like one operand A.
    Values fragment;
    for (int64_t position = key / 8 * 4; fragment.size() < 4; position += 2)
      fragment.push_back(builder.packPair(weights[position],
                                          weights[position + 1], operandType));
    for (int64_t depth = 0; depth < tiles.valueDepth; depth += 16)
      multiplyInto(output, depth, fragment,
                   getValueTile(firstKey).load(
                       builder.index(key), builder.index(depth),
                       MatrixOrder::ColumnMajor, /*transpose=*/true));
  }
}

void AttentionBlock::storeResults(const RunningSoftmax &softmax) {
  Values factors;
  for (Value total : softmax.totals) {
    total = builder.reduceLanes(total, kQuadSize, [&](Value lhs, Value rhs) {
      return builder.add(lhs, rhs);
    });
    factors.push_back(
        builder.select(numKeys.equals(0), constant(0),
                       arith::DivFOp::create(builder, constant(1), total)));
  }

  GlobalMatrix result =
      getMatrix(op.getInitMutable(), op.getQueryLoop(), op.getValueDepthLoop());
  int64_t width = *result.columns.getConstant() % 2 == 0 ? 2 : 1;
  auto type = VectorType::get(width, builder.getF32Type());
  for (size_t position = 0; position < softmax.output.size();
       position += width) {
    Int query = getQuery(position), column = getColumn(position);
    builder.when(
        builder.both(query < result.rows, column < result.columns), [&] {
          Value sums = vector::FromElementsOp::create(
              builder, type, ArrayRef(softmax.output).slice(position, width));
          Value values = builder.multiply(
              sums, builder.splat(factors[getRow(position)], width));
          Type element = result.data.getElementType();
          (result.data + query * result.rowStride + column)
              .store(builder.castFloat(values, element), /*mask=*/{},
                     width * getElementBytes(element));
        });
  }
}

void AttentionBlock::emit() {
  Int zero = builder.index(0);
  builder.when(zero < numKeys, [&] {
    getQueryTile().fill(
        getMatrix(op.getQueryMutable(), op.getQueryLoop(), op.getDepthLoop()),
        firstQuery, zero);
    prefetch(zero);
  });

  Values initial(2, constant(-kInfinity));
  initial.append(2 + tiles.valueDepth / 8 * 4, constant(0));
  Values final = builder.loop(
      zero, numKeys, tiles.keys, initial,
      [&](Int firstKey, ValueRange carried) {
        // The barrier shows this stage to the block, and frees the other.
        builder.waitForCopies(0);
        builder.barrier();
        Int nextKey = firstKey + tiles.keys;
        builder.when(nextKey < numKeys, [&] { prefetch(nextKey); });

        RunningSoftmax softmax(carried);
        Values scores = getScores(multiplyKeys(firstKey), firstKey);
        addValues(getWeights(scores, softmax), firstKey, softmax.output);
        return softmax.flatten();
      });
  storeResults(RunningSoftmax(final));
}

namespace {
class AttentionGenerator : public Generator {
public:
  explicit AttentionGenerator(AttentionOp op) : op(op) {}

  int64_t getNumThreads() const override { return kQueries / 16 * kWarpSize; }
  int64_t getSharedBytes() const override {
    AttentionTiles tiles(op);
    return tiles.getQueryBytes() + 2 * tiles.getStageBytes();
  }
  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const override {
    return builder.product(getGrid(arguments, op));
  }
  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int block) const override {
    AttentionBlock(builder, arguments, op, block).emit();
  }

private:
  AttentionOp op;
};
} // namespace

std::unique_ptr<Generator> mlir::asp::createAttentionGenerator(AttentionOp op) {
  return std::make_unique<AttentionGenerator>(op);
}
