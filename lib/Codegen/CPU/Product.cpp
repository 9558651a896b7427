//===- Product.cpp - What the kernels for products share ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Product.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

/// A large weight is read from memory once, not once per tile.
static bool isStreamed(PackedAttr packed) {
  constexpr int64_t kCachedWeightBytes = 4 << 20;
  return packed && packed.getBytes() > kCachedWeightBytes;
}

ProductGenerator::ProductGenerator(MaskedMatmulOp op, const Context &context,
                                   int64_t tileTokens, int64_t maxChunkFeatures)
    : TaskGenerator(context), op(op),
      packed(dyn_cast_if_present<PackedAttr>(
          op.getWeight().getType().getEncoding())),
      loops(op.classifyLoops()), sizes(arguments.getLoopSizes()),
      maxChunkFeatures(maxChunkFeatures) {
  // Tokens are numbered in the order in which they lie in memory.
  auto getResultPosition = [&](unsigned loop) {
    return *op.getResultMap().getResultPosition(b.getAffineDimExpr(loop));
  };
  llvm::sort(loops.tokens, [&](unsigned lhs, unsigned rhs) {
    return getResultPosition(lhs) < getResultPosition(rhs);
  });
  auto getSize = [&](ArrayRef<unsigned> group) {
    return b.product(selectLoops(sizes, group));
  };
  numBatches = getSize(loops.batch);
  numTokens = getSize(loops.tokens);
  numFeatures = getSize(loops.features);
  numColumns = getSize(loops.reduction);
  numTiles = numTokens.ceilDiv(tileTokens);
  numChunks = countChunks();
}

/// Each chunk lays the activations out again, so there are only as many as the
/// room for sums needs, or as give every thread an equal share.
Int ProductGenerator::countChunks() {
  constexpr int64_t kAmpleTasksPerThread = 8;
  Int fewest = numFeatures.ceilDiv(maxChunkFeatures);
  Int rows = (numBatches * numTiles).max(1);
  Int even = fewest.ceilDiv(numThreads) * numThreads;
  // Threads share out the chunks of a large weight, so each reads only a part.
  Int shares = isStreamed(packed) ? fewest : rows * fewest;
  Value balanced =
      arith::OrIOp::create(b, (shares % numThreads).equals(0),
                           numThreads * kAmpleTasksPerThread < rows * fewest);
  Int enough = (numThreads * kAmpleTasksPerThread).ceilDiv(rows).max(fewest);
  return b.wrap(arith::SelectOp::create(b, balanced, fewest, even.min(enough)))
      .min(numFeatures.ceilDiv(kChunkMultiple));
}

Int ProductGenerator::getChunkStart(Int chunk) {
  return chunk * numFeatures.ceilDiv(kChunkMultiple) / numChunks *
         kChunkMultiple;
}

void ProductGenerator::emitTask(Int task) {
  bool streamWeights = isStreamed(packed);
  SmallVector<Int> position =
      b.delinearize(task, {numBatches, streamWeights ? numChunks : numTiles,
                           streamWeights ? numTiles : numChunks});
  batch = position[0];
  batchCoordinates = b.delinearize(batch, selectLoops(sizes, loops.batch));
  Int chunk = position[streamWeights ? 1 : 2];
  firstFeature = getChunkStart(chunk);
  chunkFeatures = getChunkStart(chunk + 1).min(numFeatures) - firstFeature;
  emitTile(position[streamWeights ? 2 : 1]);
}

void ProductGenerator::emitResults(Int token, Pointer sums) {
  emitResults(token, b.delinearize(token, selectLoops(sizes, loops.tokens)),
              sums);
}

void ProductGenerator::emitResults(Int token, ArrayRef<Int> tokenCoordinates,
                                   Pointer sums) {
  SmallVector<std::pair<Pointer, Int>> extras;
  for (OpOperand &operand : op.getExtrasMutable()) {
    StridedView view = arguments.getView(operand);
    view.data = view.at(loops.batch, batchCoordinates);
    Int stride = getStride(view, loops.features);
    extras.emplace_back(view.at(loops.tokens, tokenCoordinates) +
                            firstFeature * stride,
                        stride);
  }
  Pointer results =
      arguments.getView(op.getInitMutable()).at(loops.batch, batchCoordinates) +
      token * numFeatures + firstFeature;

  auto emitFeatures = [&](Int feature, const PayloadPosition &position) {
    Values values;
    for (auto [address, stride] : extras)
      values.push_back(
          loadLanes(b, address + feature * stride, stride, position));
    Value sum = loadLanes(b, sums + feature, b.index(1), position);
    (results + feature)
        .store(emitEpilogue(b, arguments, op, sum, values, position),
               position.mask);
  };
  if (!op.getEpilogue().empty() && !isVectorizable(op.getEpilogue().front()))
    return b.loop(b.index(0), chunkFeatures, 1,
                  [&](Int feature) { emitFeatures(feature, {}); });
  forEachVector(b, chunkFeatures, getWideLanes(), [&](Int feature, Value mask) {
    emitFeatures(feature, {.lanes = getWideLanes(), .mask = mask});
  });
}

std::unique_ptr<TaskGenerator>
cpu::createGenerator(MaskedMatmulOp op, const TaskGenerator::Context &context) {
  if (auto panels = dyn_cast<CPUScheduleAttr>(op.getScheduleAttr()))
    return createPanelGenerator(op, panels, context);
  auto strips = cast<CPUStripsAttr>(op.getScheduleAttr());
  if (strips.getWeights().isInteger(3))
    return createSpQRGenerator(op, strips, context);
  std::unique_ptr<ProductGenerator> few =
      createStripGenerator(op, strips, context);
  if (!strips.getOtherwise())
    return few;
  Value isFew = few->getNumTokens() < strips.getTokens() + 1;
  return createChoice(
      isFew, std::move(few),
      createPanelGenerator(op, cast<CPUScheduleAttr>(strips.getOtherwise()),
                           context),
      context);
}
