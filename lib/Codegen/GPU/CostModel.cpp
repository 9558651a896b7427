//===- CostModel.cpp - The choice of a GPU schedule -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The model counts the cycles that each of a GPU's units needs for a product.
// Its constants come from data sheets and from reasoning, not from timings, so
// it serves to rank schedules and says nothing about speed.
//
//===----------------------------------------------------------------------===//

#include "CostModel.h"

#include "Tiles.h"

#include <map>

using namespace mlir;
using namespace mlir::asp;
using llvm::divideCeilSigned;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

//===----------------------------------------------------------------------===//
// Costs
//===----------------------------------------------------------------------===//

/// In cycles. Requests queue where memory is the bottleneck.
static constexpr double kLaunchTime = 3000, kMemoryLatency = 900,
                        kQueuedLatency = 1600;
/// The bytes in a cycle of one multiprocessor.
static constexpr double kSharedRate = 128, kLoadRate = 40;

/// Units that work side by side hide one another, though never quite.
static double overlap(std::initializer_list<double> times) {
  double longest = std::max(times);
  return longest + (llvm::sum_of(times) - longest) / 8;
}

/// The share of the tensor cores' rate that an instruction can reach.
static double getEfficiency(const Chip &chip, FragmentLayout layout,
                            GPUTileAttr tile) {
  if (tile.usesWarpgroups() || !chip.name.starts_with("sm_90"))
    return 1;
  // There, ptxas expands an fp8 `mma` into conversions and 16-bit ones.
  if (layout.format == OperandFormat::F8E4M3)
    return layout.sparse ? 0.05 : 0.2;
  return layout.sparse ? 0.45 : 0.6;
}

static double estimateCycles(const GPUProduct &product,
                             GPUScheduleAttr schedule) {
  const Chip &chip = *Chip::find(product.chip);
  GPUTileAttr tile = schedule.getTiles().front();
  FragmentLayout layout = getFragmentLayout(product.operands, schedule);
  TileResources block(chip, layout, tile);

  double tokenTiles = divideCeilSigned(product.tokens, tile.getTokens());
  double featureTiles = llvm::alignTo(product.features, layout.rowMultiple) /
                        double(tile.getFeatures());
  double tiles = double(product.batches) * tokenTiles * featureTiles;
  // A cluster lies within one group of multiprocessors, so large ones leave
  // some out.
  double multiprocessors =
      chip.multiprocessors * (block.clusterBlocks > 2 ? 0.9 : 1);
  double blocksEach = std::ceil(tiles * tile.getSplits() / multiprocessors);
  double waves = std::ceil(blocksEach / block.residentBlocks);
  double allSlices = layout.getNumSlices(product.depth);
  double slices = std::ceil(allSlices / tile.getSplits());
  double tokens = std::min(product.tokens, tile.getTokens());

  // What one slice of one block costs.
  double steps = layout.getFragmentsPerPanel();
  double tensorTime = steps * tile.getFeatures() * tile.getTokens() * 16 /
                      (chip.multiplyAdds * getEfficiency(chip, layout, tile));
  double activationReads =
      tile.getFeatures() /
      (tile.usesWarpgroups() ? 64.0 : tile.getWarpFeatures());
  double weightReads = double(tile.getTokens()) / tile.getWarpTokens();
  double sharedTime = (block.activationBytes * (1 + activationReads) +
                       block.weightBytes * (1 + weightReads)) /
                      kSharedRate;
  double fragments = steps * tile.getWarpFeatures() / 16;
  double warpInstructions = 30 + fragments * (layout.spqr         ? 36
                                              : layout.scaleDepth ? 16
                                                                  : 3);
  if (!tile.usesWarpgroups())
    warpInstructions += (fragments + steps) * tile.getWarpTokens() / 8 +
                        block.getStageBytes() / 8.0 / block.threads;
  double issueTime = warpInstructions * tile.getNumWarps() / 4;
  double loadedBytes = block.weightBytes + block.activationBytes * tokens /
                                               tile.getTokens() /
                                               tile.getCluster();
  double busyTime =
      overlap({tensorTime, sharedTime, issueTime, loadedBytes / kLoadRate});
  double waitTime =
      std::max((tokenTiles > 1 ? kMemoryLatency : kQueuedLatency) /
                   (tile.getStages() - 1),
               2 * warpInstructions);

  double memoryBytes =
      double(product.batches) * allSlices *
      (featureTiles * block.weightBytes +
       double(product.tokens) * block.activationBytes / tile.getTokens());
  double loopTime =
      overlap({slices * std::max(blocksEach * busyTime, waves * waitTime),
               memoryBytes / chip.memoryBytes,
               tiles * allSlices * loadedBytes / chip.cacheBytes});

  // Blocks that share a multiprocessor hide one another's ends.
  double results = tile.getFeatures() * tokens;
  double endTime = results / 8;
  if (block.splitsInCluster)
    endTime =
        kMemoryLatency + endTime / tile.getSplits() + results * 4 / kLoadRate;
  else if (tile.getSplits() > 1)
    endTime += 2 * kMemoryLatency + tile.getSplits() * results * 4 / kLoadRate;
  return kLaunchTime + loopTime + waves * endTime +
         (block.persistent ? 1 : waves) * kMemoryLatency;
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

namespace {
struct TileShape {
  int64_t features, tokens, warpFeatures, warpTokens;
  GPUFamily family = GPUFamily::MMA;
};
} // namespace

static GPUTileAttr getTile(MLIRContext *context, TileShape shape,
                           int64_t stages, int64_t splits = 1,
                           int64_t cluster = 1) {
  return GPUTileAttr::get(context, shape.features, shape.tokens,
                          shape.warpFeatures, shape.warpTokens, stages,
                          shape.family, splits, cluster, /*maxTokens=*/0);
}

/// Sparse tensor cores outrun shared memory unless a warp takes 64x64, which
/// leaves no registers for converting operands or for 8-bit metadata. Dense
/// stages leave room for one block only, which then needs eight warps. The
/// operand that each warp converts gets the shorter side.
static TileShape getLargeShape(FragmentLayout layout) {
  if (layout.scaleDepth || layout.spqr)
    return {128, 128, 32, 64};
  bool isWide = layout.sparse && layout.getElementBytes() == 2;
  return {128, 128, 64, isWide ? 64 : 32};
}

/// Whether the registers suffice for what ptxas makes of the shape's `mma`s.
static bool fitsRegisters(const GPUProduct &product, FragmentLayout layout,
                          TileShape shape) {
  return shape.family == GPUFamily::WGMMA ||
         layout.format != OperandFormat::F8E4M3 ||
         !StringRef(product.chip).starts_with("sm_90") ||
         shape.warpFeatures * shape.warpTokens <= (layout.sparse ? 512 : 1024);
}

/// Up to 64 tokens are one tile, so that each weight is read once.
static SmallVector<TileShape> listShapes(const GPUProduct &product,
                                         FragmentLayout layout) {
  int64_t tokenClass = getTokenClass(product.tokens);
  int64_t tokens = std::min<int64_t>(tokenClass, 64);
  int64_t half = std::min<int64_t>(tokens, 32);
  SmallVector<TileShape> shapes = {{32, tokens, 16, half},
                                   {64, tokens, tokens / half * 16, half},
                                   {128, tokens, 32, tokens},
                                   {64, tokens, 16, tokens, GPUFamily::WGMMA},
                                   {128, tokens, 32, tokens, GPUFamily::WGMMA}};
  if (tokens >= 32)
    shapes.append({{256, tokens, 32, tokens},
                   {256, tokens, 32, tokens, GPUFamily::WGMMA}});
  if (tokenClass >= 128)
    shapes.append({getLargeShape(layout),
                   {64, 128, 16, 128, GPUFamily::WGMMA},
                   {128, 128, 32, 128, GPUFamily::WGMMA},
                   {256, 128, 32, 128, GPUFamily::WGMMA}});
  if (tokenClass >= 256)
    shapes.push_back({128, 256, 16, 256, GPUFamily::WGMMA});

  // SpQR's decoding needs more warps to hide it. And its weights are so small
  // that narrower tiles would read a notable share more in activations.
  if (layout.spqr && product.features > 64) {
    shapes.push_back({128, tokens, 16, tokens});
    llvm::erase_if(shapes,
                   [](TileShape shape) { return shape.features < 128; });
  }

  llvm::erase_if(shapes, [&](TileShape shape) {
    return (shape.features > 32 && shape.features / 2 >= product.features) ||
           !fitsRegisters(product, layout, shape);
  });
  return shapes;
}

/// As many stages as leave room for other blocks, where those fit at all. With
/// fewer than three, copies would wait for the tensor cores.
static GPUTileAttr addStages(MLIRContext *context, const Chip &chip,
                             FragmentLayout layout, TileShape shape,
                             int64_t splits, int64_t cluster) {
  constexpr int64_t kFewestStages = 3, kMostStages = 8;
  // The PTX of an `mma` tile may be for sm_80, which allows no more than this.
  int64_t limit = chip.sharedBytesPerBlock;
  if (shape.family == GPUFamily::MMA)
    limit = std::min<int64_t>(limit, 163 * 1024);
  auto getResidents = [&](int64_t stages) -> int64_t {
    TileResources block(chip, layout,
                        getTile(context, shape, stages, splits, cluster));
    return block.sharedBytes > limit ? 0 : block.residentBlocks;
  };
  int64_t stages = kFewestStages;
  int64_t residents = std::clamp<int64_t>(getResidents(stages), 1, 2);
  while (stages < kMostStages && getResidents(stages + 1) >= residents)
    ++stages;
  return getTile(context, shape, stages, splits, cluster);
}

/// Splits have to pay for adding their sums. The narrowest tiles have blocks
/// enough with few, and where `wgmma` exists it takes over from 32 tokens on.
static SmallVector<int64_t> listSplits(const Chip &chip, TileShape shape) {
  int64_t results = shape.features * shape.tokens;
  if (shape.family == GPUFamily::WGMMA) {
    if (shape.tokens <= 64)
      return {2, 4, 8};
    return results == 128 * 128 ? SmallVector<int64_t>{2, 4}
                                : SmallVector<int64_t>();
  }
  if (shape.features == 32)
    return {4};
  if (results > 64 * 128 || (chip.hasWarpgroups && shape.tokens > 16))
    return {};
  return {2, 4, 8};
}

static void listCandidates(MLIRContext *context, const GPUProduct &product,
                           bool sparse,
                           SmallVectorImpl<GPUScheduleAttr> &schedules) {
  const Chip &chip = *Chip::find(product.chip);
  FragmentLayout layout = getFragmentLayout(
      product.operands, getSchedule(context, product, sparse,
                                    getTile(context, {16, 8, 16, 8}, 2)));
  for (TileShape shape : listShapes(product, layout)) {
    auto add = [&](int64_t splits, int64_t cluster) {
      GPUTileAttr tile =
          addStages(context, chip, layout, shape, splits, cluster);
      if (findObstacle(product, layout, tile).empty())
        schedules.push_back(getSchedule(context, product, sparse, tile));
    };
    add(1, 1);
    if (shape.family == GPUFamily::WGMMA && shape.tokens >= 64 &&
        shape.features >= 128 && product.features > shape.features)
      add(1, /*cluster=*/2);

    // Splits serve to fill the GPU, and each should have some slices.
    double tiles = double(product.batches) *
                   divideCeilSigned(product.features, shape.features) *
                   divideCeilSigned(product.tokens, shape.tokens);
    for (int64_t splits : listSplits(chip, shape))
      if (tiles * splits <= 4 * chip.multiprocessors &&
          layout.getNumSlices(product.depth) >= 4 * splits)
        add(splits, 1);
  }
}

SmallVector<GPUScheduleAttr> asp::listGPUSchedules(MLIRContext *context,
                                                   const GPUProduct &product) {
  SmallVector<GPUScheduleAttr> schedules;
  if (!Chip::find(product.chip))
    return schedules;
  if (product.sparse)
    listCandidates(context, product, /*sparse=*/true, schedules);
  listCandidates(context, product, /*sparse=*/false, schedules);
  // Of equals, the first stays first, as `estimateBest` has it.
  std::multimap<double, GPUScheduleAttr> ranked;
  for (GPUScheduleAttr schedule : schedules)
    ranked.emplace(estimateCycles(product, schedule), schedule);
  return llvm::to_vector(llvm::make_second_range(ranked));
}

//===----------------------------------------------------------------------===//
// The choice
//===----------------------------------------------------------------------===//

SmallVector<GPUProduct, 0> asp::listTokenClasses(GPUProduct product) {
  if (ShapedType::isDynamicShape(
          {product.batches, product.features, product.depth}))
    return {};
  if (ShapedType::isStatic(product.tokens))
    return {product};
  SmallVector<GPUProduct, 0> classes;
  for (product.tokens = kFewestTokens; product.tokens <= kMostTokens;
       product.tokens *= 2)
    classes.push_back(product);
  return classes;
}

/// Where little is known of the shape, each launch takes the largest of a few
/// tiles that still fills the GPU.
static GPUScheduleAttr chooseByBlocks(MLIRContext *context,
                                      const GPUProduct &product) {
  FragmentLayout layout{product.operands, product.sparse,
                        std::min<int64_t>(product.group, 64)};
  auto isFilled = [](int64_t size, int64_t tileSize) {
    return ShapedType::isDynamic(size) || size > tileSize / 2;
  };
  SmallVector<GPUTileAttr> tiles;
  for (auto [shape, stages] : {std::pair(getLargeShape(layout), 3),
                               std::pair(TileShape{64, 64, 32, 32}, 4)})
    if (isFilled(product.tokens, shape.tokens) &&
        isFilled(product.features, shape.features) &&
        fitsRegisters(product, layout, shape))
      tiles.push_back(getTile(context, shape, stages));
  tiles.push_back(getTile(context, {32, 16, 16, 16}, /*stages=*/6));
  return getSchedule(context, product, product.sparse, tiles,
                     Chip::find(product.chip)->multiprocessors * 8 / 9,
                     layout.scaleDepth);
}

static GPUScheduleAttr estimateBest(MLIRContext *context,
                                    const GPUProduct &product, bool sparse) {
  SmallVector<GPUScheduleAttr> schedules;
  listCandidates(context, product, sparse, schedules);
  return *std::ranges::min_element(schedules, {}, [&](GPUScheduleAttr each) {
    return estimateCycles(product, each);
  });
}

/// The weight is packed once, so all classes of tokens have to agree. Those
/// that the table knows vote. If it knows none, the estimates are averaged.
static bool isDenseFaster(MLIRContext *context, ArrayRef<GPUProduct> classes,
                          const TuningTable &table) {
  std::optional<int64_t> votes;
  double advantage = 0;
  for (const GPUProduct &product : classes) {
    if (GPUScheduleAttr fastest = table.lookUp(product))
      votes = votes.value_or(0) + (fastest.getSparse() ? -1 : 1);
    advantage += std::log(
        estimateCycles(product, estimateBest(context, product, true)) /
        estimateCycles(product, estimateBest(context, product, false)));
  }
  // The model cannot tell apart times that are this close.
  constexpr double kMargin = 0.03;
  return votes ? *votes > 0 : advantage > kMargin * std::size(classes);
}

static GPUTileAttr withMaxTokens(GPUTileAttr tile, int64_t maxTokens) {
  return GPUTileAttr::get(
      tile.getContext(), tile.getFeatures(), tile.getTokens(),
      tile.getWarpFeatures(), tile.getWarpTokens(), tile.getStages(),
      tile.getFamily(), tile.getSplits(), tile.getCluster(), maxTokens);
}

ScheduleChoice asp::chooseSchedule(MLIRContext *context,
                                   const GPUProduct &product,
                                   const TuningTable &table) {
  SmallVector<GPUProduct, 0> classes = listTokenClasses(product);
  if (classes.empty())
    return {chooseByBlocks(context, product)};

  bool sparse = product.sparse && !isDenseFaster(context, classes, table);
  ScheduleChoice choice;
  GPUScheduleAttr previous;
  SmallVector<GPUTileAttr> tiles;
  int64_t scaleDepth = product.group;
  for (const GPUProduct &each : llvm::reverse(classes)) {
    GPUScheduleAttr best = table.lookUp(each, sparse);
    choice.tuned |= bool(best);
    if (!best) {
      // Each kernel takes time to compile, so one that is nearly as good stays.
      best = estimateBest(context, each, sparse);
      double cycles = estimateCycles(each, best);
      if (previous &&
          estimateCycles(each, previous) < 1.02 * cycles + kLaunchTime / 6)
        best = previous;
    }
    if (best != previous)
      tiles.insert(tiles.begin(), withMaxTokens(best.getTiles().front(),
                                                previous ? each.tokens : 0));
    scaleDepth = std::min(scaleDepth, best.getScaleDepth());
    previous = best;
  }
  choice.schedule =
      getSchedule(context, product, sparse, tiles, /*minBlocks=*/0, scaleDepth);
  return choice;
}
