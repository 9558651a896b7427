//===- Matmul.cpp - Sparse and dense products -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task computes one panel of tokens by one chunk of features. For each block
// of the reduction it transposes the activations into a panel and sweeps the
// weights over it. Then it transposes the sums back through the epilogue. Both
// transposes together cost a few per cent, and let every tensor stay row-major.
//
//===----------------------------------------------------------------------===//

#include "Panel.h"
#include "Pixels.h"
#include "Schedule.h"
#include "Tasks.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::PairLayout;

/// The room for a task's sums, which stay in the second-level cache.
static constexpr int64_t kSumBytes = 96 * 1024;
/// A weight beyond this size is read from memory once, not once per panel.
static constexpr int64_t kCachedWeightBytes = 4 << 20;

namespace {
class MatmulGenerator : public TaskGenerator {
public:
  MatmulGenerator(MaskedMatmulOp op, const Context &context)
      : TaskGenerator(context), op(op),
        schedule(cast<CPUScheduleAttr>(op.getScheduleAttr())),
        packed(dyn_cast_if_present<PackedAttr>(
            op.getWeight().getType().getEncoding())),
        loops(op.classifyLoops()), sizes(arguments.getLoopSizes()) {
    lanes = schedule.getLanes();
    // Tokens are numbered in the order in which they lie in memory.
    llvm::sort(loops.tokens, [&](unsigned lhs, unsigned rhs) {
      return getResultPosition(lhs) < getResultPosition(rhs);
    });
    numBatches = getSize(loops.batch);
    numTokens = getSize(loops.tokens);
    numFeatures = getSize(loops.features);
    numColumns = getSize(loops.reduction);
    numPanels =
        PanelEmitter::countPanels(numTokens, lanes, schedule.getVectors());
    numWindows = numFeatures.ceilDiv(PairLayout::kWindow);
    numChunks = countChunks();
  }

  Int countTasks() override { return numBatches * numPanels * numChunks; }

  void emitTask(Int task) override {
    bool streamWeights = packed && packed.getBytes() > kCachedWeightBytes;
    SmallVector<Int> position =
        b.delinearize(task, {numBatches, streamWeights ? numChunks : numPanels,
                             streamWeights ? numPanels : numChunks});
    batch = position[0];
    batchCoordinates = b.delinearize(batch, selectLoops(sizes, loops.batch));
    Int chunk = position[streamWeights ? 1 : 2];
    firstFeature = getChunkStart(chunk);
    chunkFeatures = getChunkStart(chunk + 1).min(numFeatures) - firstFeature;

    PanelEmitter panels(b, lanes, schedule.getVectors(), numTokens,
                        position[streamWeights ? 2 : 1]);
    Pointer sums = panels.allocate(getMaxChunkFeatures());
    if (isConvolution(op))
      pixels.emplace(b, arguments, op, panels, batchCoordinates);
    emitSums(panels, sums);
    if (pixels)
      return pixels->emitResults(sums, firstFeature, chunkFeatures);
    panels.unpack(sums, chunkFeatures, getMaxChunkFeatures(),
                  [&](Int token, Pointer row) { emitResults(token, row); });
  }

private:
  Int getSize(ArrayRef<unsigned> group) {
    return b.product(selectLoops(sizes, group));
  }

  unsigned getResultPosition(unsigned loop) {
    return *op.getResultMap().getResultPosition(b.getAffineDimExpr(loop));
  }

  /// The stride along a group of at most one loop.
  Int getStride(const StridedView &view, ArrayRef<unsigned> group) {
    return group.empty() ? b.index(0) : view.strides[group.front()];
  }

  int64_t getMaxChunkFeatures() {
    return kSumBytes / (schedule.getVectors() * lanes * sizeof(float));
  }

  /// Each chunk transposes the activations again, so there are only as many as
  /// the room for sums needs, or as give every thread an equal share.
  Int countChunks() {
    constexpr int64_t kAmpleTasksPerThread = 8;
    Int fewest = numFeatures.ceilDiv(getMaxChunkFeatures());
    Int rows = (numBatches * numPanels).max(1);
    Int even = fewest.ceilDiv(numThreads) * numThreads;
    Value balanced =
        arith::OrIOp::create(b, (rows * fewest % numThreads).equals(0),
                             numThreads * kAmpleTasksPerThread < rows * fewest);
    Int enough = (numThreads * kAmpleTasksPerThread).ceilDiv(rows).max(fewest);
    return b
        .wrap(arith::SelectOp::create(b, balanced, fewest, even.min(enough)))
        .min(numWindows);
  }

  Int getChunkStart(Int chunk) {
    return chunk * numWindows / numChunks * PairLayout::kWindow;
  }

  void emitSums(PanelEmitter &panels, Pointer sums) {
    int64_t depth = schedule.getDepth();
    Pointer activations = panels.allocate(depth);
    Pointer input = arguments.getView(op.getInputMutable())
                        .at(loops.batch, batchCoordinates);
    b.when(numColumns.equals(0),
           [&] { panels.fill(sums, b.index(0), chunkFeatures, 0.0); });
    b.loop(b.index(0), numColumns, depth, [&](Int firstColumn) {
      Int columns = (numColumns % depth).getConstant() == 0
                        ? b.index(depth)
                        : (numColumns - firstColumn).min(depth);
      if (pixels) {
        pixels->pack(activations, firstColumn, columns);
      } else {
        panels.pack(activations, input + firstColumn, numColumns, columns);
        Int nextColumn = firstColumn + columns;
        panels.prefetchWhileMultiplying(input + nextColumn, numColumns,
                                        (numColumns - nextColumn).min(depth));
      }
      Value isFirst = firstColumn.equals(0);
      if (schedule.getSparse())
        panels.multiplySparse(sums, isFirst, getRecords(firstColumn),
                              getLayout(), chunkFeatures, activations);
      else
        panels.multiply(sums, isFirst, getDenseWeights(firstColumn),
                        chunkFeatures, columns, activations);
    });
  }

  PairLayout getLayout() { return getPairLayout(schedule, op.getPattern()); }

  /// The chunk's first record in a packed weight.
  Pointer getRecords(Int firstColumn) {
    int64_t depth = schedule.getDepth();
    Int block = batch * numColumns.ceilDiv(depth) + firstColumn / depth;
    Int record = block * numFeatures.ceilDiv(2) + firstFeature / 2;
    return arguments.getBuffer(op.getWeight()).data.as(b.getI8Type()) +
           record * getLayout().getRecordBytes();
  }

  StridedWeights getDenseWeights(Int firstColumn) {
    if (packed)
      return {getRecords(firstColumn).as(b.getF32Type()),
              /*pairStride=*/b.index(2 * schedule.getDepth()),
              /*rowStride=*/b.index(1), /*columnStride=*/b.index(2)};
    StridedView view = arguments.getView(op.getWeightMutable());
    Int rowStride = getStride(view, loops.features);
    Int columnStride = getStride(view, loops.reduction);
    return {view.at(loops.batch, batchCoordinates) + firstFeature * rowStride +
                firstColumn * columnStride,
            rowStride * 2, rowStride, columnStride};
  }

  /// Runs the epilogue on one token's sums.
  void emitResults(Int token, Pointer sums) {
    SmallVector<Int> tokenCoordinates =
        b.delinearize(token, selectLoops(sizes, loops.tokens));
    SmallVector<std::pair<Pointer, Int>> extras;
    for (OpOperand &operand : op.getExtrasMutable()) {
      StridedView view = arguments.getView(operand);
      view.data = view.at(loops.batch, batchCoordinates);
      Int stride = getStride(view, loops.features);
      extras.emplace_back(view.at(loops.tokens, tokenCoordinates) +
                              firstFeature * stride,
                          stride);
    }
    Pointer results = arguments.getView(op.getInitMutable())
                          .at(loops.batch, batchCoordinates) +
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
    forEachVector(
        b, chunkFeatures, getWideLanes(), [&](Int feature, Value mask) {
          emitFeatures(feature, {.lanes = getWideLanes(), .mask = mask});
        });
  }

  MaskedMatmulOp op;
  CPUScheduleAttr schedule;
  PackedAttr packed;
  MatmulLoops loops;
  SmallVector<Int> sizes;
  Int numBatches, numTokens, numFeatures, numColumns;
  Int numPanels, numWindows, numChunks;

  // The current task.
  Int batch, firstFeature, chunkFeatures;
  SmallVector<Int> batchCoordinates;
  /// A convolution's tokens need no transposes.
  std::optional<PixelAccess> pixels;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(MaskedMatmulOp op, const TaskGenerator::Context &context) {
  return std::make_unique<MatmulGenerator>(op, context);
}
