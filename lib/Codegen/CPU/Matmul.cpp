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
#include "Product.h"
#include "Schedule.h"
#include "TrainingKernels.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::PairLayout;

/// The room for a task's sums, which stay in the second-level cache.
static constexpr int64_t kSumBytes = 96 * 1024;

namespace {
class PanelGenerator : public ProductGenerator {
public:
  PanelGenerator(MaskedMatmulOp op, CPUScheduleAttr schedule,
                 const Context &context)
      : ProductGenerator(op, context, getWidth(schedule),
                         kSumBytes / (getWidth(schedule) * sizeof(float))),
        schedule(schedule) {
    static_assert(kChunkMultiple % PairLayout::kWindow == 0);
    lanes = schedule.getLanes();
  }

private:
  static int64_t getWidth(CPUScheduleAttr schedule) {
    return schedule.getVectors() * schedule.getLanes();
  }

  void emitTile(Int tile) override {
    PanelEmitter panels(b, lanes, schedule.getVectors(), numTokens, tile);
    Pointer sums =
        panels.allocate(llvm::alignTo(maxChunkFeatures, PairLayout::kWindow));
    if (isConvolution(op))
      pixels.emplace(b, arguments, op, panels, batchCoordinates);
    emitSums(panels, sums);
    if (pixels)
      return pixels->emitResults(sums, firstFeature, chunkFeatures);
    panels.unpack(sums, chunkFeatures, maxChunkFeatures,
                  [&](Int token, Pointer row) { emitResults(token, row); });
  }

  void emitSums(PanelEmitter &panels, Pointer sums) {
    int64_t depth = schedule.getDepth();
    Pointer activations =
        panels.allocate(schedule.getSparse() ? PairLayout::kMaxDepth : depth);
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
        multiplyStrided(b, panels, sums, isFirst, getDenseWeights(firstColumn),
                        chunkFeatures, columns, depth, activations);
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
              /*rowStride=*/b.index(1), /*columnStride=*/b.index(2),
              /*isStream=*/true};
    StridedView view = arguments.getView(op.getWeightMutable());
    Int rowStride = getStride(view, loops.features);
    Int columnStride = getStride(view, loops.reduction);
    return {view.at(loops.batch, batchCoordinates) + firstFeature * rowStride +
                firstColumn * columnStride,
            rowStride * 2, rowStride, columnStride};
  }

  CPUScheduleAttr schedule;
  /// A convolution's tokens need no transposes.
  std::optional<PixelAccess> pixels;
};
} // namespace

std::unique_ptr<ProductGenerator>
cpu::createPanelGenerator(MaskedMatmulOp op, CPUScheduleAttr schedule,
                          const TaskGenerator::Context &context) {
  return std::make_unique<PanelGenerator>(op, schedule, context);
}
