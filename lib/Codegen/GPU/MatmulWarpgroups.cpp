//===- MatmulWarpgroups.cpp - The main loop of a product on sm_90a --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One thread, the copier, keeps a ring of stages in shared memory filled by
// bulk copies, and runs ahead into the block's next tile. The workers multiply.
// Activations stay in shared memory, where `wgmma` reads them. Weights pass
// through registers, which costs no more traffic and lets them be decoded: a
// warp loads those of one step while the tensor cores work on the step before.
//
// Each stage has two barriers. `full` completes when its bytes have arrived,
// and `free` when every worker that a copy to it could disturb has done with
// it. In a cluster that is those of both blocks, since each copies half of the
// tokens to both.
//
//===----------------------------------------------------------------------===//

#include "HopperInstructions.h"
#include "MatmulParts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;
using hopper::kBoxRowBytes;
using sparse_opt::FragmentLayout;

namespace {
/// A stage, and whether an odd number of laps of the ring lie before it.
struct RingPosition {
  Int stage, lap;
};

class WarpgroupBlock {
public:
  WarpgroupBlock(DeviceBuilder &builder, GPUTileAttr tile,
                 const TileResources &resources, Value tensorMap)
      : builder(builder), tile(tile), resources(resources),
        tensorMap(tensorMap) {}

  void emit(TileWalk walkTiles);

private:
  /// All activations come first, which keeps them aligned.
  Pointer getActivations(Int stage) const {
    return builder.getShared() + stage * resources.activationBytes;
  }
  Pointer getWeights(Int stage) const {
    return builder.getShared() + tile.getStages() * resources.activationBytes +
           stage * resources.weightBytes;
  }
  Pointer getFull(Int stage) const {
    return (builder.getShared() + resources.barrierOffset)
               .as(builder.getI64Type()) +
           stage;
  }
  Pointer getFree(Int stage) const { return getFull(stage) + tile.getStages(); }
  int64_t getBoxBytes() const { return tile.getTokens() * kBoxRowBytes; }

  RingPosition getPosition(ValueRange values) const {
    return {builder.wrap(values[0]), builder.wrap(values[1])};
  }
  Values advance(RingPosition position) const;

  void initializeBarriers();
  void release(Int stage);
  Values copyTile(const MatmulBlock &block, ValueRange position);
  void multiplySlice(const MatmulBlock &block, const WeightLoader &weights,
                     Int stage, MutableArrayRef<Value> sums,
                     MutableArrayRef<Value> metadata,
                     function_ref<void()> afterFirstStep);
  Values multiplyTile(const MatmulBlock &block, ValueRange position);

  DeviceBuilder &builder;
  GPUTileAttr tile;
  const TileResources &resources;
  Value tensorMap;
};
} // namespace

Values WarpgroupBlock::advance(RingPosition position) const {
  Value wraps = position.stage.equals(tile.getStages() - 1);
  return {builder.select(wraps, builder.int32(0), position.stage + 1),
          builder.select(wraps, position.lap ^ 1, position.lap)};
}

void WarpgroupBlock::initializeBarriers() {
  builder.when(builder.getThread().equals(0), [&] {
    hopper::prefetchTensorMap(builder, tensorMap);
    builder.loop(
        builder.index(0), builder.index(tile.getStages()), 1, [&](Int stage) {
          hopper::initializeBarrier(builder, getFull(stage), 1);
          hopper::initializeBarrier(builder, getFree(stage),
                                    tile.getNumWarps() * tile.getCluster());
        });
    hopper::publishBarriers(builder);
  });
  if (tile.getCluster() > 1)
    hopper::clusterBarrier(builder, /*relaxed=*/true);
  else
    builder.barrier();
}

/// Tells each block's copier that the warp has done with a stage.
void WarpgroupBlock::release(Int stage) {
  Int lane = builder.getLane();
  builder.when(lane < tile.getCluster(), [&] {
    hopper::arrive(builder,
                   tile.getCluster() == 1
                       ? getFree(stage)
                       : hopper::inBlock(builder, getFree(stage), lane));
  });
}

Values WarpgroupBlock::copyTile(const MatmulBlock &block, ValueRange position) {
  std::unique_ptr<WeightLoader> weights = WeightLoader::create(block);
  int64_t numBoxes = resources.activationBytes / getBoxBytes();
  Int ownToken = tile.getCluster() == 1
                     ? builder.index(0)
                     : block.rank * (tile.getTokens() / tile.getCluster());
  return builder.rolledLoop(
      block.firstSlice, block.firstSlice + block.numSlices, position,
      [&](Int slice, ValueRange values) {
        auto [stage, lap] = getPosition(values);
        // A new barrier counts as having completed an odd phase.
        hopper::awaitPhase(builder, getFree(stage), lap ^ 1);
        hopper::arriveExpecting(builder, getFull(stage),
                                resources.getStageBytes());
        hopper::copyBytes(builder, getWeights(stage),
                          weights->getPackedSlice(slice), resources.weightBytes,
                          getFull(stage));
        for (int64_t box = 0; box < numBoxes; ++box)
          hopper::copyBox(builder,
                          getActivations(stage) + ownToken * kBoxRowBytes +
                              box * getBoxBytes(),
                          tensorMap, block.firstToken + ownToken,
                          (slice * numBoxes + box) * kBoxRowBytes,
                          getFull(stage), tile.getCluster());
        return advance({stage, lap});
      });
}

/// Each step is a group of its own, and ends when the one before is done. So
/// the operands of two steps are live at a time, and no register is written
/// while a `wgmma` may still read it. ptxas sees to that for operand A, but not
/// for metadata, which every step therefore loads anew and the next one keeps
/// alive.
///
/// `sums` has those of each 16 features together, and `metadata` is that of the
/// step in flight.
void WarpgroupBlock::multiplySlice(const MatmulBlock &block,
                                   const WeightLoader &weights, Int stage,
                                   MutableArrayRef<Value> sums,
                                   MutableArrayRef<Value> metadata,
                                   function_ref<void()> afterFirstStep) {
  FragmentLayout layout = getFragmentLayout(block.op);
  Type type = getElementTypeOrSelf(MaskedMatmulOp(block.op).getInput());
  WarpTile warp(block);
  SmallVector<WeightFragment, 2> fragments(warp.featureFragments);
  for (int64_t step = 0; step < layout.getFragmentsPerPanel(); ++step) {
    Values earlierMetadata(metadata);
    for (auto [index, fragment] : llvm::enumerate(fragments)) {
      Int feature = warp.firstFeature + 16 * index;
      weights.load(getWeights(stage), feature, step, fragment);
      if (layout.sparse)
        metadata[index] =
            weights.loadMetadata(getWeights(stage), feature, step);
    }
    for (WeightFragment &fragment : fragments)
      fragment.values = builder.pin(fragment.values);

    int64_t byte = step * layout.getFragmentDepth() * layout.getElementBytes();
    Value activations = hopper::describeRows(
        builder, getActivations(stage),
        byte / kBoxRowBytes * getBoxBytes() + byte % kBoxRowBytes);
    hopper::fenceWgmma(builder);
    for (auto [index, fragment] : llvm::enumerate(fragments)) {
      auto own =
          sums.slice(index * 4 * warp.tokenFragments, 4 * warp.tokenFragments);
      llvm::copy(hopper::wgmma(builder, type, fragment.values, activations, own,
                               layout.sparse ? metadata[index] : Value(),
                               step % layout.getNumSelectors()),
                 own.begin());
    }
    hopper::commitWgmma(builder);
    hopper::waitForWgmma(builder, 1);
    builder.keep(earlierMetadata);
    if (step == 0)
      afterFirstStep();
  }
}

Values WarpgroupBlock::multiplyTile(const MatmulBlock &block,
                                    ValueRange position) {
  std::unique_ptr<WeightLoader> weights = WeightLoader::create(block);
  weights->start();
  WarpTile warp(block);
  Value zero = arith::ConstantOp::create(
      builder,
      builder.getZeroAttr(MaskedMatmulOp(block.op).getAccumulatorType()));

  // The loop carries its position, the stage before that, metadata and the
  // sums.
  constexpr size_t kPrevious = 2, kMetadata = 3;
  size_t numMetadata =
      getFragmentLayout(block.op).sparse ? warp.featureFragments : 0;
  auto getMetadata = [&](Values &state) {
    return MutableArrayRef(state).slice(kMetadata, numMetadata);
  };
  auto getSums = [&](Values &state) {
    return MutableArrayRef(state).drop_front(kMetadata + numMetadata);
  };
  Values state = {position[0], position[1], position[0]};
  state.append(numMetadata, builder.int32(0));
  state.append(builder.pin(
      Values(warp.featureFragments * warp.tokenFragments * 4, zero)));
  state = builder.rolledLoop(
      builder.index(0), block.numSlices, state,
      [&](Int slice, ValueRange values) {
        RingPosition current = getPosition(values);
        Values next = advance(current);
        next.push_back(current.stage);
        llvm::append_range(next, values.drop_front(kMetadata));
        hopper::awaitPhase(builder, getFull(current.stage), current.lap);
        multiplySlice(block, *weights, current.stage, getSums(next),
                      getMetadata(next), [&] {
                        builder.when(builder.index(0) < slice, [&] {
                          release(builder.wrap(values[kPrevious]));
                        });
                      });
        return next;
      });
  hopper::waitForWgmma(builder, 0);
  builder.keep(getMetadata(state));
  Values byFeature = builder.pin(getSums(state));
  if (resources.persistent)
    release(builder.wrap(state[kPrevious]));

  Values sums;
  for (int64_t token = 0; token < warp.tokenFragments; ++token)
    for (int64_t feature = 0; feature < warp.featureFragments; ++feature)
      llvm::append_range(sums,
                         ArrayRef(byFeature).slice(
                             4 * (feature * warp.tokenFragments + token), 4));
  emitResults(block, sums);
  state.truncate(kPrevious);
  return state;
}

void WarpgroupBlock::emit(TileWalk walkTiles) {
  initializeBarriers();
  Values start(2, builder.int32(0));
  // A block must outlast the copies and arrivals that its partner sends it.
  auto awaitPartner = [&] {
    if (tile.getCluster() > 1)
      hopper::clusterBarrier(builder);
  };

  Int warp = builder.getUniformWarp();
  builder.narrow(
      warp, tile.getNumWarps(),
      [&] {
        if (resources.workerRegisters)
          hopper::setRegisters(builder, resources.workerRegisters,
                               /*grow=*/true);
        walkTiles(start, [&](const MatmulBlock &block, ValueRange position) {
          return multiplyTile(block, position);
        });
        awaitPartner();
      },
      [&] {
        if (resources.workerRegisters)
          hopper::setRegisters(builder, TileResources::kCopierRegisters,
                               /*grow=*/false);
        builder.when(warp.equals(tile.getNumWarps()), [&] {
          builder.when(hopper::electLane(builder), [&] {
            walkTiles(start,
                      [&](const MatmulBlock &block, ValueRange position) {
                        return copyTile(block, position);
                      });
          });
        });
        awaitPartner();
        if (resources.splitsInCluster) {
          hopper::clusterBarrier(builder);
          hopper::clusterBarrier(builder);
        }
      });
}

void mlir::asp::emitWarpgroupBlock(DeviceBuilder &builder, GPUTileAttr tile,
                                   const TileResources &resources,
                                   Value tensorMap, TileWalk walkTiles) {
  WarpgroupBlock(builder, tile, resources, tensorMap).emit(walkTiles);
}
