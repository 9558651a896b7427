//===- AttentionOps.cpp - Imports attention and rotary embeddings ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Both are spelled out in simpler operators. So one raising pass recovers
// `asp.attention`, whether an exporter wrote the operator or its parts.
//
//===----------------------------------------------------------------------===//

#include "Node.h"
#include "Padding.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;

static Tensor makeList(GraphBuilder &builder, std::vector<Size> elements) {
  Size length = std::ssize(elements);
  return builder.makeElements(length, builder.getI64Type(),
                              std::move(elements));
}

static Tensor makeNumber(GraphBuilder &builder, Type type, double value) {
  return builder.makeSplat({}, type, builder.getFloatAttr(type, value));
}

/// Passes a failure on.
static FailureOr<Tensor> reshape(GraphBuilder &builder,
                                 const FailureOr<Tensor> &tensor,
                                 ArrayRef<Size> shape) {
  if (failed(tensor))
    return failure();
  return builder.reshape(*tensor, shape);
}

static FailureOr<Tensor> permute(Node &node, const FailureOr<Tensor> &tensor,
                                 const SmallVector<int64_t> &permutation) {
  return node.apply("Transpose", tensor, {{"perm", permutation}});
}

/// Gives input `index` as [batch, head, token, feature]. In three dimensions,
/// the attribute `name` says how many heads its last one holds.
static FailureOr<Tensor> splitHeads(Node &node, GraphBuilder &builder,
                                    size_t index, StringRef name) {
  const Tensor &input = node[index];
  int64_t heads = node.getInt(name).value_or(0);
  if (input.getRank() == 4)
    return input;
  std::optional<Size> depth;
  if (input.getRank() == 3 && heads > 0)
    depth = input.shape[2].divideExactly(heads);
  if (!depth)
    return builder.emitError()
           << "input " << index << " must have four dimensions, or three and a "
           << "multiple of '" << name << "' features, but is "
           << input.getType();
  return permute(
      node,
      builder.reshape(input, {input.shape[0], input.shape[1], heads, *depth}),
      {0, 2, 1, 3});
}

/// Gives `result` the rank of the first input, as the inverse of `splitHeads`.
static LogicalResult setJoinedHeads(Node &node, GraphBuilder &builder,
                                    const FailureOr<Tensor> &result) {
  if (failed(result) || node[0].getRank() == 4)
    return node.setOutput(result);
  const Shape &shape = result->shape;
  return node.setOutput(reshape(builder, permute(node, result, {0, 2, 1, 3}),
                                {shape[0], shape[2], shape[1] * shape[3]}));
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

namespace {
enum AttentionInput { Query, Key, Values, Mask, PastKey, PastValues, NumKeys };

/// Scores are [batch, key head, query head of that key head, query, key].
enum ScoreDimension { Batch, KeyHead, GroupHead, QueryToken, KeyToken };
} // namespace

/// Appends input `index` to the cache at `past`, and gives that as an output.
static FailureOr<Tensor> extendCache(Node &node, GraphBuilder &builder,
                                     size_t index, size_t past) {
  FailureOr<Tensor> present = splitHeads(node, builder, index, "kv_num_heads");
  if (node.hasInput(past))
    present = node.apply("Concat", {node[past], present}, {{"axis", 2}});
  if (failed(node.setOutput(present, index)))
    return failure();
  const Shape &shape = present->shape;
  return builder.reshape(*present, {shape[0], shape[1], 1, shape[2], shape[3]});
}

/// The mask as a bias that broadcasts to `scores`.
static FailureOr<Tensor> importMask(Node &node, GraphBuilder &builder,
                                    ArrayRef<Size> scores, Type type) {
  Tensor mask = node[Mask], never = makeNumber(builder, type, -INFINITY);
  if (mask.getRank() < 1 || mask.getRank() > 4)
    return builder.emitError() << "cannot take the mask " << mask.getType();
  mask = mask.elementType.isInteger(1)
             ? *node.apply("Where", {mask, makeNumber(builder, type, 0), never})
             : builder.convert(mask, type);
  // A mask may be too short. Exporters' masks never are, so that dynamic sizes
  // are required to agree, and cost no copy.
  if (Size lack = scores.back() - mask.shape.back();
      builder.sizes.isLess(0, lack))
    mask = pad(builder, mask, Size(0), lack,
               arith::ConstantOp::create(builder, never.splat));

  Shape shape(4 - mask.getRank(), 1);
  llvm::append_range(shape, mask.shape);
  if (failed(builder.requireBroadcastsTo(
          shape, {scores[Batch], scores[KeyHead] * scores[GroupHead],
                  scores[QueryToken], scores[KeyToken]})))
    return failure();
  bool hasHeads = shape[1] != 1;
  shape[1] = hasHeads ? scores[GroupHead] : 1;
  shape.insert(shape.begin() + 1, hasHeads ? scores[KeyHead] : 1);
  return builder.reshape(mask, shape);
}

/// The bias that hides keys by their position, or no tensor if none is hidden.
static FailureOr<Tensor> hideByPosition(Node &node, GraphBuilder &builder,
                                        ArrayRef<Size> scores, Type type) {
  int64_t left = node.getInt("left_window_size").value_or(-1);
  int64_t right = node.getInt("right_window_size").value_or(-1);
  if (node.getInt("is_causal").value_or(0))
    right = 0;
  bool hasCounts = node.hasInput(NumKeys);
  if (left < 0 && right < 0 && !hasCounts)
    return Tensor();

  // The keys that count, and the position of the first query among them.
  Type i64 = builder.getI64Type();
  Tensor counts =
      hasCounts ? node[NumKeys] : makeList(builder, {scores[KeyToken]});
  if (counts.elementType != i64 || counts.getRank() != 1 ||
      (hasCounts && node.hasInput(PastKey)))
    return builder.emitError() << "'nonpad_kv_seqlen' must be a list of int64, "
                                  "and cannot go with 'past_key'";
  Size past = node.hasInput(PastKey) ? node[PastKey].shape[2] : 0;
  FailureOr<Tensor> offsets =
      hasCounts
          ? node.apply("Sub", {counts, makeList(builder, {scores[QueryToken]})})
          : makeList(builder, {past});
  if (failed(offsets) ||
      failed(builder.requireBroadcastsTo(counts.shape, scores[Batch])))
    return failure();

  AffineMap batch = builder.getMultiDimIdentityMap(5).getSubMap(Batch);
  return builder.generate(
      {counts.shape[0], 1, 1, scores[QueryToken], scores[KeyToken]}, type,
      {{counts, batch}, {*offsets, batch}},
      [&](ScalarBuilder &b, ValueRange x) {
        auto getPosition = [&](ScoreDimension loop) {
          return b.convert(linalg::IndexOp::create(b, loop), b.getIndexType(),
                           i64);
        };
        Value key = getPosition(KeyToken);
        Value ahead = b.sub(key, b.add(getPosition(QueryToken), x[1]));
        Value isSeen = b.compare(Comparison::Less, key, x[0], i64);
        auto limit = [&](Comparison comparison, int64_t bound) {
          isSeen = b.createOrFold<arith::AndIOp>(
              isSeen, b.compare(comparison, ahead,
                                b.constant(b.getI64IntegerAttr(bound)), i64));
        };
        if (left >= 0)
          limit(Comparison::GreaterOrEqual, -left);
        if (right >= 0)
          limit(Comparison::LessOrEqual, right);
        Value zero = b.constant(b.getZeroAttr(type));
        return b.select(isSeen, zero, b.constant(zero, -INFINITY));
      });
}

/// All that is added to the scores, or no tensor.
static FailureOr<Tensor> importBias(Node &node, GraphBuilder &builder,
                                    ArrayRef<Size> scores, Type type) {
  FailureOr<Tensor> bias = hideByPosition(node, builder, scores, type);
  if (failed(bias) || !node.hasInput(Mask))
    return bias;
  FailureOr<Tensor> mask = importMask(node, builder, scores, type);
  return bias->elementType ? node.apply("Add", {mask, bias}) : mask;
}

/// The scaled products of queries and keys.
static FailureOr<Tensor> importScores(Node &node, GraphBuilder &builder,
                                      const Tensor &query, const Tensor &key) {
  std::optional<Size> group = query.shape[1].divideExactly(key.shape[1]);
  std::optional<int64_t> depth = query.shape[3].getConstant();
  if (!group || !depth)
    return builder.emitError() << "needs heads of a fixed size, and a multiple "
                                  "of the key's heads in the query";
  if (failed(builder.requireEqual(query.shape[0], key.shape[0],
                                  "to have keys for each sample")))
    return failure();
  // With half of the scale on each side, narrow products do not overflow.
  double scale = node.getFloat("scale").value_or(1 / std::sqrt(*depth));
  auto rescale = [&](const FailureOr<Tensor> &factor, double sign) {
    double root = std::copysign(std::sqrt(std::abs(scale)), sign);
    return node.apply("Mul",
                      {factor, makeNumber(builder, query.elementType, root)});
  };
  Tensor grouped = builder.reshape(
      query, {query.shape[0], key.shape[1], *group, query.shape[2], *depth});
  FailureOr<Tensor> lhs = rescale(grouped, scale);
  return node.apply("MatMul",
                    {lhs, rescale(permute(node, key, {0, 1, 2, 4, 3}), 1)});
}

static LogicalResult importAttention(Node &node, GraphBuilder &builder) {
  if (node.hasInput(PastKey) != node.hasInput(PastValues))
    return builder.emitError() << "needs both or neither of the caches";
  FailureOr<Tensor> query = splitHeads(node, builder, Query, "q_num_heads");
  FailureOr<Tensor> key = extendCache(node, builder, Key, PastKey);
  FailureOr<Tensor> values = extendCache(node, builder, Values, PastValues);
  if (failed(query) || failed(key) || failed(values))
    return failure();
  FailureOr<Tensor> scores = importScores(node, builder, *query, *key);
  if (failed(scores))
    return failure();
  Type type = scores->elementType;
  Shape shape = scores->shape;
  FailureOr<Tensor> bias = importBias(node, builder, shape, type);
  if (failed(bias))
    return failure();

  // Any one of these stages can be the last output.
  SmallVector<FailureOr<Tensor>, 4> stages = {scores};
  if (float cap = node.getFloat("softcap").value_or(0); cap > 0) {
    Tensor limit = makeNumber(builder, type, cap);
    scores = node.apply(
        "Mul", {node.apply("Tanh", node.apply("Div", {scores, limit})), limit});
  }
  stages.push_back(scores);
  if (bias->elementType)
    scores = node.apply("Add", {scores, bias});
  stages.push_back(scores);
  // The softmax is never less precise than f32.
  node.getInt("softmax_precision");
  scores = node.apply("Softmax", scores);
  // A query that sees no key gives zeros.
  if (bias->elementType)
    scores = node.apply("Where", {node.apply("IsNaN", scores),
                                  makeNumber(builder, type, 0), scores});
  stages.push_back(scores);

  uint64_t stage = node.getInt("qk_matmul_output_mode").value_or(0);
  if (stage >= stages.size())
    return builder.emitError() << "'qk_matmul_output_mode' must be 0 to 3";
  auto mergeGroups = [&](const FailureOr<Tensor> &tensor, const Size &last) {
    return reshape(builder, tensor,
                   {shape[Batch], query->shape[1], shape[QueryToken], last});
  };
  if (node.hasOutput(3) &&
      failed(node.setOutput(mergeGroups(stages[stage], shape[KeyToken]), 3)))
    return failure();
  if (failed(builder.requireBroadcastsTo(ArrayRef(values->shape).take_front(2),
                                         ArrayRef(shape).take_front(2))))
    return failure();
  FailureOr<Tensor> result =
      node.apply("MatMul", {scores, builder.convert(*values, type)});
  return setJoinedHeads(node, builder,
                        mergeGroups(result, values->shape.back()));
}

//===----------------------------------------------------------------------===//
// RotaryEmbedding
//===----------------------------------------------------------------------===//

/// The cosines or sines at input `index`, shaped to broadcast over heads.
static FailureOr<Tensor> getAngles(Node &node, GraphBuilder &builder,
                                   size_t index, ArrayRef<Size> pairs) {
  FailureOr<Tensor> table = node[index];
  if (node.hasInput(3))
    table = node.apply("Gather", {table, node[3]});
  if (failed(table))
    return failure();
  if (table->getRank() != 3)
    return builder.emitError() << "needs angles for each sample, token and "
                                  "pair, but got "
                               << table->getType();
  Shape shape = table->shape;
  shape.insert(shape.begin() + 1, 1);
  if (failed(builder.requireBroadcastsTo(shape, pairs)))
    return failure();
  return builder.reshape(*table, shape);
}

static LogicalResult importRotaryEmbedding(Node &node, GraphBuilder &builder) {
  FailureOr<Tensor> input = splitHeads(node, builder, 0, "num_heads");
  if (failed(input))
    return failure();
  int64_t depth = input->shape[3].getConstant().value_or(0);
  int64_t rotated = node.getInt("rotary_embedding_dim").value_or(0);
  rotated = rotated == 0 ? depth : rotated;
  if (rotated <= 0 || rotated > depth || rotated % 2 != 0)
    return builder.emitError() << "cannot rotate " << rotated << " features of "
                               << input->getType();

  auto resize = [&](ArrayRef<Size> features) {
    Shape shape(ArrayRef(input->shape).drop_back());
    llvm::append_range(shape, features);
    return shape;
  };
  auto slice = [&](int64_t start, int64_t count, int64_t step) {
    return builder.slice(*input, {0, 0, 0, start}, resize({count}),
                         {1, 1, 1, step});
  };
  bool isInterleaved = node.getInt("interleaved").value_or(0);
  int64_t half = rotated / 2, step = isInterleaved ? 2 : 1;
  Tensor real = slice(0, half, step);
  Tensor imaginary = slice(isInterleaved ? 1 : half, half, step);
  FailureOr<Tensor> cos = getAngles(node, builder, 1, real.shape);
  FailureOr<Tensor> sin = getAngles(node, builder, 2, real.shape);

  auto combine = [&](StringRef name, const Tensor &lhs, const Tensor &rhs) {
    FailureOr<Tensor> part = node.apply(
        name, {node.apply("Mul", {lhs, cos}), node.apply("Mul", {rhs, sin})});
    return isInterleaved ? reshape(builder, part, resize({half, 1})) : part;
  };
  FailureOr<Tensor> result = node.apply(
      "Concat",
      {combine("Sub", real, imaginary), combine("Add", imaginary, real)},
      {{"axis", -1}});
  result = reshape(builder, result, resize({rotated}));
  if (rotated < depth)
    result = node.apply("Concat", {result, slice(rotated, depth - rotated, 1)},
                        {{"axis", -1}});
  return setJoinedHeads(node, builder, result);
}

void asp::addAttentionOps(OpTable &table) {
  table["Attention"] = {.import = importAttention,
                        .minInputs = 3,
                        .maxInputs = 7,
                        .types = TypeClass::Float,
                        .maxOutputs = 4};
  table["RotaryEmbedding"] = {importRotaryEmbedding, 3, 4, TypeClass::Float};
}
