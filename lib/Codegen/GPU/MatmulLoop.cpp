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

namespace {
/// A thread's registers for one step, each list in the order of its fragments.
struct Operands {
  SmallVector<WeightFragment, 4> weights;
  Values metadata, tokens;
};

/// What one slice hands to the next.
struct LoopState {
  Values sums;
  Operands operands;
  /// The position in the ring of this slice's stage, and of the last one's.
  Value stage, previousStage;

  SmallVector<Values *> getLists() {
    SmallVector<Values *> lists = {&sums, &operands.metadata, &operands.tokens};
    for (WeightFragment &fragment : operands.weights)
      lists.append({&fragment.values, &fragment.held});
    return lists;
  }

  Values flatten() {
    Values values = {stage, previousStage};
    for (const Values *list : getLists())
      values.append(*list);
    return values;
  }

  /// Takes new values from the flattened form of a state like this one.
  void assign(ValueRange values) {
    stage = values[0];
    previousStage = values[1];
    auto next = values.begin() + 2;
    for (Values *list : getLists())
      for (Value &value : *list)
        value = *next++;
  }
};

class MainLoop {
public:
  explicit MainLoop(const MatmulBlock &block);
  Values emit();

private:
  /// A stage holds the activations of a slice, and then its weights.
  Pointer getStage(Int stage) const {
    return builder.getShared() + stage * resources.getStageBytes();
  }
  SharedTile getActivations(Int stage) const {
    return {builder, getStage(stage), tile.getTokens(), layout.getPanelDepth(),
            layout.getElementBytes()};
  }
  Pointer getWeights(Int stage) const {
    return getStage(stage) + resources.activationBytes;
  }

  void prefetch(Int slice, Int stage);
  void awaitSlice();
  void loadOperands(Int stage, int64_t step, Operands &operands);
  void accumulate(const Operands &operands, int64_t step, Values &sums);
  void emitSlice(Int slice, LoopState &state);

  DeviceBuilder &builder;
  GPUTileAttr tile;
  const TileResources &resources;
  WarpTile warp;
  FragmentLayout layout;
  std::unique_ptr<WeightLoader> weights;
  GlobalMatrix input;
  Type sumType;
  Int firstToken, firstSlice, numSlices;
};
} // namespace

MainLoop::MainLoop(const MatmulBlock &block)
    : builder(block.builder), tile(block.tile), resources(block.resources),
      warp(block), layout(getFragmentLayout(block.op)),
      weights(WeightLoader::create(block)), firstToken(block.firstToken),
      firstSlice(block.firstSlice), numSlices(block.numSlices) {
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
                               (firstSlice + slice) * layout.getPanelDepth());
    weights->copySlice(firstSlice + slice, getWeights(stage));
  });
  builder.commitCopies();
}

/// Makes the oldest slice that is on its way visible to the whole block.
void MainLoop::awaitSlice() {
  builder.waitForCopies(tile.getStages() - 2);
  builder.barrier();
}

void MainLoop::loadOperands(Int stage, int64_t step, Operands &operands) {
  operands.weights.resize(warp.featureFragments);
  operands.metadata.resize(layout.sparse ? warp.featureFragments : 0);
  for (auto [index, fragment] : llvm::enumerate(operands.weights)) {
    Int feature = warp.firstFeature + 16 * index;
    weights->load(getWeights(stage), feature, step, fragment);
    if (layout.sparse && step % layout.getNumSelectors() == 0)
      operands.metadata[index] =
          weights->loadMetadata(getWeights(stage), feature, step);
  }

  // One load gives a sparse product's fragment, or up to two of a dense one's.
  Int column = builder.index(step * layout.getFragmentDepth());
  MatrixOrder order = layout.sparse              ? MatrixOrder::SingleRow
                      : warp.tokenFragments == 1 ? MatrixOrder::Pair
                                                 : MatrixOrder::RowMajor;
  int64_t tokensPerLoad = order == MatrixOrder::RowMajor ? 16 : 8;
  operands.tokens.clear();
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
    for (auto [feature, a] : llvm::enumerate(operands.weights)) {
      auto c = ArrayRef(sums).slice(updated.size(), 4);
      updated.append(layout.sparse
                         ? builder.sparseMma(type, a.values, b, c,
                                             operands.metadata[feature],
                                             step % layout.getNumSelectors())
                         : builder.mma(type, a.values, b, c));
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
  builder.rolledLoop(zero, lastStage,
                     [&](Int slice) { prefetch(slice, slice); });
  weights->start();
  awaitSlice();

  LoopState state{
      Values(warp.featureFragments * warp.tokenFragments * 4,
             arith::ConstantOp::create(builder, builder.getZeroAttr(sumType))),
      {},
      zero,
      lastStage};
  loadOperands(zero, 0, state.operands);
  state.assign(builder.rolledLoop(zero, numSlices, state.flatten(),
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
