//===- Tiles.cpp - What a tile asks of a GPU ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tiles.h"

#include "DeviceBuilder.h"
#include "sparse-opt/Compression/SpQRFragments.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

static constexpr int64_t kKiB = 1024;
static constexpr int64_t kRegistersPerMultiprocessor = 65536;

/// A100, A10, Orin, L40 and H100. Code for sm_80 also runs on sm_86, so it
/// keeps to the shared memory of that.
static constexpr Chip kChips[] = {
    {"sm_80", false, false, 99 * kKiB, 164 * kKiB, 108, 1024, 1150, 2900},
    {"sm_86", false, false, 99 * kKiB, 100 * kKiB, 72, 512, 320, 1200},
    {"sm_87", false, false, 99 * kKiB, 164 * kKiB, 16, 1024, 140, 400},
    {"sm_89", true, false, 99 * kKiB, 100 * kKiB, 142, 512, 320, 1800},
    {"sm_90", true, false, 99 * kKiB, 228 * kKiB, 132, 2048, 1750, 3300},
    {"sm_90a", true, true, 227 * kKiB, 228 * kKiB, 132, 2048, 1750, 3300}};

const Chip *Chip::find(StringRef name,
                       function_ref<InFlightDiagnostic()> emitError) {
  const Chip *chip = std::ranges::find(kChips, name, &Chip::name);
  if (chip != std::end(kChips))
    return chip;
  if (emitError)
    emitError() << "cannot generate code for '" << name
                << "': sparse tensor cores need one of "
                << llvm::join(llvm::map_range(kChips, std::mem_fn(&Chip::name)),
                              ", ");
  return nullptr;
}

/// Enough for a thread that multiplies: its sums, the operands of two steps,
/// and addresses and an epilogue.
static int64_t estimateRegisters(FragmentLayout layout, GPUTileAttr tile) {
  int64_t fragments = tile.getWarpFeatures() / FragmentLayout::kPanelRows;
  return tile.getWarpFeatures() * tile.getWarpTokens() / kWarpSize +
         fragments * (layout.spqr         ? 28
                      : layout.scaleDepth ? 18
                                          : 10) +
         (tile.usesWarpgroups() ? 56 : 32 + tile.getWarpTokens() / 2);
}

TileResources::TileResources(const Chip &chip, FragmentLayout layout,
                             GPUTileAttr tile)
    : activationBytes(tile.getTokens() * layout.getPanelDepth() *
                      layout.getElementBytes()),
      weightBytes(tile.getFeatures() / FragmentLayout::kPanelRows *
                  layout.getPanelBytes()),
      persistent(tile.usesWarpgroups() && tile.getSplits() == 1),
      splitsInCluster(chip.hasWarpgroups && tile.getSplits() > 1),
      clusterBlocks(splitsInCluster ? tile.getSplits() : tile.getCluster()),
      workers(tile.getNumWarps() * kWarpSize) {
  // With this padding, the four tokens by eight features that a warp stores at
  // once cover all banks.
  resultPitch = tile.getFeatures() + 4;
  constexpr int64_t kResultsPerWorker = 16;
  resultTokens = tile.getTokens();
  if (persistent)
    resultTokens = std::clamp<int64_t>(
        kResultsPerWorker * workers / tile.getFeatures(), 8, resultTokens);
  int64_t ringBytes = tile.getStages() * getStageBytes();
  resultOffset = persistent ? ringBytes : 0;
  barrierOffset = std::max<int64_t>(
      ringBytes, resultOffset + resultTokens * resultPitch * sizeof(float));
  sharedBytes = barrierOffset;
  threads = workers;
  if (tile.usesWarpgroups()) {
    sharedBytes += 2 * tile.getStages() * sizeof(uint64_t);
    threads += kWarpSize;
  }
  decoderOffset = llvm::alignTo(sharedBytes, kChunkBytes);
  if (layout.spqr)
    sharedBytes = decoderOffset + tile.getNumWarps() * tile.getWarpFeatures() /
                                      FragmentLayout::kPanelRows *
                                      sparse_opt::spqr::Panel::kRunBytes;

  // The system keeps a KiB of shared memory for each block. Each quarter of a
  // multiprocessor has its own registers, and takes whole warps.
  int64_t fitting = std::max<int64_t>(
      chip.sharedBytesPerMultiprocessor / (sharedBytes + kKiB), 1);
  int64_t registers = estimateRegisters(layout, tile);
  int64_t warps = kRegistersPerMultiprocessor / kWarpSize / 4 /
                  llvm::alignTo(registers, 8) * 4;
  residentBlocks = std::min({fitting, warps * kWarpSize / threads, int64_t(4)});

  // Two warpgroups with large sums fit only if the copying warps are a whole
  // warpgroup, which can hand over its registers.
  int64_t pairedBlocks = 2 * kWarpgroupSize / workers;
  if (tile.usesWarpgroups() && residentBlocks < pairedBlocks &&
      pairedBlocks <= fitting) {
    residentBlocks = pairedBlocks;
    threads = workers + kWarpgroupSize;
    int64_t atLaunch = llvm::alignDown(
        kRegistersPerMultiprocessor / residentBlocks / threads, 8);
    workerRegisters = llvm::alignDown(
        (atLaunch * threads - kCopierRegisters * kWarpgroupSize) / workers, 8);
  }
  residentBlocks = std::max<int64_t>(residentBlocks, 1);
}

std::string asp::findObstacle(const GPUProduct &product, FragmentLayout layout,
                              GPUTileAttr tile) {
  const Chip &chip = *Chip::find(product.chip);
  if (tile.usesWarpgroups()) {
    if (!chip.hasWarpgroups)
      return "needs sm_90a for a wgmma tile";
    if (!product.frozen || product.batches != 1 ||
        product.operands == OperandFormat::TF32)
      return "needs one frozen weight of at most 16 bits for a wgmma tile";
    // A tensor map's rows are so aligned.
    if (product.depth <= 0 ||
        product.depth * layout.getElementBytes() % kChunkBytes != 0)
      return "needs rows that are a multiple of 16 bytes for a wgmma tile";
  }
  if (tile.getSplits() > 1 &&
      (ShapedType::isDynamic(product.depth) ||
       layout.getNumSlices(product.depth) < tile.getSplits()))
    return llvm::formatv("needs a fixed depth of over {0} for {1} splits",
                         (tile.getSplits() - 1) * layout.getPanelDepth(),
                         tile.getSplits());
  int64_t sharedBytes = TileResources(chip, layout, tile).sharedBytes;
  if (sharedBytes > chip.sharedBytesPerBlock)
    return llvm::formatv(
        "needs {0} bytes of shared memory, but a block can count on only {1}",
        sharedBytes, chip.sharedBytesPerBlock);
  return "";
}

FragmentLayout asp::getFragmentLayout(OperandFormat format,
                                      GPUScheduleAttr schedule) {
  FragmentLayout layout{format, schedule.getSparse(), schedule.getScaleDepth(),
                        schedule.getSymmetric()};
  layout.spqr = schedule.getDecoder() != nullptr;
  for (GPUTileAttr tile : schedule.getTiles())
    layout.rowMultiple =
        std::max(layout.rowMultiple, tile.getFeatures() * tile.getCluster());
  return layout;
}

GPUScheduleAttr asp::getSchedule(MLIRContext *context,
                                 const GPUProduct &product, bool sparse,
                                 ArrayRef<GPUTileAttr> tiles, int64_t minBlocks,
                                 int64_t maxScaleDepth) {
  int64_t scaleDepth = std::min(product.group, maxScaleDepth);
  if (scaleDepth < FragmentLayout{product.operands, sparse}.getFragmentDepth())
    scaleDepth = 0;
  return GPUScheduleAttr::get(context, sparse, tiles, minBlocks, scaleDepth,
                              scaleDepth != 0 && product.symmetric,
                              product.spqr ? StringAttr::get(context, "spqr")
                                           : Attribute());
}

GPUScheduleAttr asp::completeSchedule(const GPUProduct &product,
                                      GPUScheduleAttr schedule) {
  // Deeper scales need larger stages, so the schedule has to ask for them.
  int64_t scaleDepth = schedule.getScaleDepth();
  return getSchedule(schedule.getContext(), product, schedule.getSparse(),
                     schedule.getTiles(), schedule.getMinBlocks(),
                     scaleDepth ? scaleDepth : 64);
}
