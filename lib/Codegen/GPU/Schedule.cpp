//===- Schedule.cpp - Tiles and packed weights for a GPU ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/Common/Weights.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::asp {
#define GEN_PASS_DEF_SCHEDULEGPUPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// About one block for each of an A100's 108 multiprocessors.
static constexpr int64_t kMinBlocks = 96;

/// From the tile that reuses each operand most to the one that makes most
/// blocks. A small tile has little work to hide latency behind, so it looks
/// further ahead.
static SmallVector<GPUTileAttr> getCandidateTiles(MLIRContext *context,
                                                  bool sparse) {
  // Sparse tensor cores outrun shared memory unless a warp takes 64x64. Dense
  // stages leave room for one block only, which then needs eight warps.
  int64_t warpTokens = sparse ? 64 : 32;
  return {GPUTileAttr::get(context, 128, 128, 64, warpTokens, /*stages=*/3),
          GPUTileAttr::get(context, 64, 64, 32, 32, /*stages=*/4),
          GPUTileAttr::get(context, 32, 16, 16, 16, /*stages=*/6)};
}

/// The points of some loops, or nothing if that is known only at run time.
static std::optional<int64_t> countPoints(ArrayRef<int64_t> sizes,
                                          ArrayRef<unsigned> loops) {
  int64_t count = 1;
  for (unsigned loop : loops)
    if (ShapedType::isDynamic(sizes[loop]) ||
        llvm::MulOverflow(count, sizes[loop], count))
      return std::nullopt;
  return count;
}

/// Keeps the tiles that some launch may choose.
static GPUScheduleAttr chooseSchedule(MaskedMatmulOp op, bool sparse) {
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  MatmulLoops loops = op.classifyLoops();
  std::optional<int64_t> batches = countPoints(sizes, loops.batch),
                         tokens = countPoints(sizes, loops.tokens),
                         features = countPoints(sizes, loops.features);
  bool isStatic = batches && tokens && features;

  auto mayBeChosen = [&](GPUTileAttr tile) {
    if ((tokens && *tokens <= tile.getTokens() / 2) ||
        (features && *features <= tile.getFeatures() / 2))
      return false;
    return !isStatic ||
           *batches * llvm::divideCeilSigned(*tokens, tile.getTokens()) *
                   llvm::divideCeilSigned(*features, tile.getFeatures()) >=
               kMinBlocks;
  };
  SmallVector<GPUTileAttr> candidates =
      getCandidateTiles(op.getContext(), sparse);
  auto tiles = llvm::filter_to_vector(llvm::drop_end(candidates), mayBeChosen);
  tiles.push_back(candidates.back());
  if (isStatic)
    tiles.truncate(1);
  return GPUScheduleAttr::get(op.getContext(), sparse, kMinBlocks, tiles);
}

static LogicalResult checkOperandType(Operation *op, Value operand) {
  Type type = getElementTypeOrSelf(operand);
  if (type.isF16() || type.isBF16())
    return success();
  return emitError(op->getLoc())
         << "a GPU's tensor cores cannot multiply " << type
         << ": choose the precision f16 or bf16";
}

static LogicalResult checkAttention(AttentionOp op) {
  for (auto operand : {op.getQuery(), op.getValue()})
    if (int64_t depth = operand.getType().getShape().back();
        depth > kMaxAttentionDepth)
      return emitError(op.getLoc())
             << "attention on a GPU has a depth of at most "
             << kMaxAttentionDepth << ", but got " << depth;
  return checkOperandType(op, op.getQuery());
}

static LogicalResult schedule(MaskedMatmulOp op, WeightPacker &packer) {
  if (failed(checkOperandType(op, op.getInput())))
    return failure();
  auto schedule = dyn_cast_if_present<GPUScheduleAttr>(op.getScheduleAttr());
  if (isa_and_present<PackedAttr>(op.getWeight().getType().getEncoding()))
    return schedule ? success()
                    : op.emitOpError("has a weight packed for another target");
  if (!schedule)
    schedule = chooseSchedule(op, packer.isTwoOfFour(op));
  bool sparse = schedule.getSparse();
  if (sparse && !packer.isTwoOfFour(op))
    return op.emitOpError("needs a frozen 2:4 weight for a sparse schedule");

  auto format = getElementTypeOrSelf(op.getInput()).isF16()
                    ? sparse_opt::HalfFormat::F16
                    : sparse_opt::HalfFormat::BF16;
  return packer.apply(
      op, {schedule, sparse ? "mma.sp.m16n8k32" : "mma.m16n8k16", sparse},
      [&](const WeightMatrix &weight) {
        return sparse_opt::packFragments(weight.values, weight.rows,
                                         weight.depth,
                                         getFragmentLayout(schedule), format);
      });
}

namespace {
struct ScheduleGPUPass : asp::impl::ScheduleGPUPassBase<ScheduleGPUPass> {
  void runOnOperation() override {
    WeightPacker packer(getOperation());
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (auto matmul = dyn_cast<MaskedMatmulOp>(op))
        return schedule(matmul, packer);
      if (auto attention = dyn_cast<AttentionOp>(op))
        return checkAttention(attention);
      return success();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
