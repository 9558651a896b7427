//===- MatmulLoop.cpp - The main loop of a product ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Two pipelines hide the latency of memory. Slices of the reduction travel to a
// ring of stages in shared memory, several slices ahead of their use. Within a
// slice, the fragments of the next step are loaded while the tensor cores work
// on this one's. A slice costs one barrier.
//
//===----------------------------------------------------------------------===//

#include "MatmulParts.h"
#include "SharedTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;

static int64_t getActivationBytes(GPUTileAttr tile) {
  return tile.getTokens() * FragmentLayout::kSliceRowBytes;
}

/// A stage holds the activations of a slice, and then its weights.
static int64_t getStageBytes(FragmentLayout layout, GPUTileAttr tile) {
  return getActivationBytes(tile) + tile.getFeatures() /
                                        FragmentLayout::kPanelRows *
                                        layout.getPanelBytes();
}

int64_t mlir::asp::getMainLoopBytes(MaskedMatmulOp op, GPUTileAttr tile) {
  return tile.getStages() * getStageBytes(getFragmentLayout(op), tile);
}

namespace {
/// A thread's registers for one step, each list in the order of its fragments.
struct Operands {
  Values weights, metadata, tokens;
};

/// What one slice hands to the next.
struct LoopState {
  Values sums;
  Operands operands;
  /// The position in the ring of this slice's stage, and of the last one's.
  Value stage, previousStage;

  Values flatten() const {
    Values values = {stage, previousStage};
    for (const Values *list :
         {&sums, &operands.weights, &operands.metadata, &operands.tokens})
      values.append(*list);
    return values;
  }

  /// Takes new values from the flattened form of a state like this one.
  void assign(ValueRange values) {
    stage = values[0];
    previousStage = values[1];
    auto next = values.begin() + 2;
    for (Values *list :
         {&sums, &operands.weights, &operands.metadata, &operands.tokens})
      for (Value &value : *list)
        value = *next++;
  }
};

class MainLoop {
public:
  explicit MainLoop(const MatmulBlock &block);
  Values emit();

private:
  Pointer getStage(Int stage) const {
    return builder.getShared() + stage * getStageBytes(layout, tile);
  }
  SharedTile getActivations(Int stage) const {
    return {builder, getStage(stage), tile.getTokens(), layout.getPanelDepth(),
            layout.getElementBytes()};
  }
  Pointer getWeights(Int stage) const {
    return getStage(stage) + getActivationBytes(tile);
  }

  void prefetch(Int slice, Int stage);
  void awaitSlice();
  void loadOperands(Int stage, int64_t step, Operands &operands);
  void accumulate(const Operands &operands, int64_t step, Values &sums);
  void emitSlice(Int slice, LoopState &state);

  DeviceBuilder &builder;
  GPUTileAttr tile;
  WarpTile warp;
  FragmentLayout layout;
  std::unique_ptr<WeightLoader> weights;
  GlobalMatrix input;
  Type sumType;
  Int firstToken, numSlices;
};
} // namespace

MainLoop::MainLoop(const MatmulBlock &block)
    : builder(block.builder), tile(block.tile), warp(block),
      layout(getFragmentLayout(block.op)), weights(WeightLoader::create(block)),
      firstToken(block.firstToken),
      numSlices(block.sizes.depth.ceilDiv(layout.getPanelDepth()).max(1)) {
  MaskedMatmulOp op = block.op;
  sumType = op.getAccumulatorType();
  input = {block.getRow(op.getInputMutable(), builder.index(0)),
           block.sizes.tokens, block.sizes.depth,
           /*rowStride=*/block.sizes.depth, /*columnStride=*/builder.index(1)};
}

/// Past the last slice the group is empty, which keeps the count of pending
/// groups the same in every iteration.
void MainLoop::prefetch(Int slice, Int stage) {
  builder.when(slice < numSlices, [&] {
    getActivations(stage).fill(input, firstToken,
                               slice * layout.getPanelDepth());
    weights->copySlice(slice, getWeights(stage));
  });
  builder.commitCopies();
}

/// Makes the oldest slice that is on its way visible to the whole block.
void MainLoop::awaitSlice() {
  builder.waitForCopies(tile.getStages() - 2);
  builder.barrier();
}

void MainLoop::loadOperands(Int stage, int64_t step, Operands &operands) {
  // A register of metadata serves a step for each selector.
  bool needsMetadata = layout.sparse && step % layout.getNumSelectors() == 0;
  operands = {{}, needsMetadata ? Values() : operands.metadata, {}};
  for (int64_t fragment = 0; fragment < warp.featureFragments; ++fragment) {
    Int feature = warp.firstFeature + fragment * 16;
    operands.weights.append(
        weights->loadFragment(getWeights(stage), feature, step));
    if (needsMetadata)
      operands.metadata.push_back(
          weights->loadMetadata(getWeights(stage), feature, step));
  }

  // One load gives a sparse product's fragment, or two of a dense one's.
  Int column = builder.index(step * layout.getFragmentDepth());
  auto [order, tokensPerLoad] = layout.sparse
                                    ? std::pair(MatrixOrder::SingleRow, 8)
                                    : std::pair(MatrixOrder::RowMajor, 16);
  for (int64_t token = 0; token < tile.getWarpTokens(); token += tokensPerLoad)
    operands.tokens.append(
        getActivations(stage).load(warp.firstToken + token, column, order));
  if (layout.format == sparse_opt::OperandFormat::TF32)
    operands.tokens = builder.roundToTF32(operands.tokens);
}

void MainLoop::accumulate(const Operands &operands, int64_t step,
                          Values &sums) {
  Type type = input.data.getElementType();
  int64_t tokenRegisters = operands.tokens.size() / warp.tokenFragments;
  Values updated;
  for (int64_t token = 0; token < warp.tokenFragments; ++token) {
    auto b =
        ArrayRef(operands.tokens).slice(token * tokenRegisters, tokenRegisters);
    for (int64_t feature = 0; feature < warp.featureFragments; ++feature) {
      auto a = ArrayRef(operands.weights).slice(feature * 4, 4);
      auto c = ArrayRef(sums).slice(updated.size(), 4);
      updated.append(layout.sparse
                         ? builder.sparseMma(type, a, b, c,
                                             operands.metadata[feature],
                                             step % layout.getNumSelectors())
                         : builder.mma(type, a, b, c));
    }
  }
  sums = updated;
}

void MainLoop::emitSlice(Int slice, LoopState &state) {
  Int stage = builder.wrap(state.stage);
  // After the last slice there is nothing to load, so it is loaded again.
  Value wrapped = builder.select(stage.equals(tile.getStages() - 1),
                                 builder.index(0), stage + 1);
  Int nextStage =
      builder.wrap(builder.select(slice + 1 < numSlices, wrapped, stage));

  int64_t numSteps = layout.getFragmentsPerPanel();
  for (int64_t step = 0; step < numSteps; ++step) {
    Operands current = state.operands;
    if (step + 1 < numSteps) {
      loadOperands(stage, step + 1, state.operands);
    } else {
      awaitSlice();
      loadOperands(nextStage, 0, state.operands);
    }
    accumulate(current, step, state.sums);
    // Every warp had read the previous stage when it met the last barrier.
    if (step == 0)
      prefetch(slice + (tile.getStages() - 1),
               builder.wrap(state.previousStage));
  }
  state.previousStage = stage;
  state.stage = nextStage;
}

Values MainLoop::emit() {
  Int zero = builder.index(0), lastStage = builder.index(tile.getStages() - 1);
  builder.loop(zero, lastStage, 1, [&](Int slice) { prefetch(slice, slice); });
  awaitSlice();

  LoopState state{
      Values(warp.featureFragments * warp.tokenFragments * 4,
             arith::ConstantOp::create(builder, builder.getZeroAttr(sumType))),
      {},
      zero,
      lastStage};
  loadOperands(zero, 0, state.operands);
  state.assign(builder.loop(zero, numSlices, 1, state.flatten(),
                            [&](Int slice, ValueRange values) {
                              state.assign(values);
                              emitSlice(slice, state);
                              return state.flatten();
                            }));
  return state.sums;
}

Values mlir::asp::emitMainLoop(const MatmulBlock &block) {
  return MainLoop(block).emit();
}
