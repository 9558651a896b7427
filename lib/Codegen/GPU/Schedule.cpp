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
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::asp {
#define GEN_PASS_DEF_SCHEDULEGPUPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

/// About one block for each of an A100's 108 multiprocessors.
static constexpr int64_t kMinBlocks = 96;

static GPUTileAttr getTile(MLIRContext *context, int64_t features,
                           int64_t tokens, int64_t warpFeatures,
                           int64_t warpTokens, int64_t stages) {
  return GPUTileAttr::get(context, features, tokens, warpFeatures, warpTokens,
                          stages, GPUFamily::MMA, /*splits=*/1, /*cluster=*/1,
                          /*maxTokens=*/0);
}

/// From the tile that reuses each operand most to the one that makes most
/// blocks. A small tile has little work to hide latency behind, so it looks
/// further ahead.
static SmallVector<GPUTileAttr>
getCandidateTiles(MLIRContext *context, FragmentLayout layout, StringRef chip) {
  auto smallest = getTile(context, 32, 16, 16, 16, /*stages=*/6);
  // For sm_90, ptxas expands a sparse fp8 `mma` into code that needs so many
  // registers that larger warps would spill.
  if (layout.sparse && layout.format == OperandFormat::F8E4M3 &&
      chip.starts_with("sm_90"))
    return {getTile(context, 64, 64, 32, 16, /*stages=*/4), smallest};

  // Sparse tensor cores outrun shared memory unless a warp takes 64x64, which
  // leaves no registers for converting operands. Dense stages leave room for
  // one block only, which then needs eight warps. The operand that each warp
  // converts gets the shorter side.
  int64_t warpFeatures = 64, warpTokens = 64;
  if (layout.scaleDepth)
    warpFeatures = 32;
  else if (!layout.sparse || layout.format == OperandFormat::TF32)
    warpTokens = 32;
  return {getTile(context, 128, 128, warpFeatures, warpTokens,
                  /*stages=*/3),
          getTile(context, 64, 64, 32, 32, /*stages=*/4), smallest};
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
static GPUScheduleAttr chooseSchedule(MaskedMatmulOp op, FragmentLayout layout,
                                      StringRef chip) {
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
      getCandidateTiles(op.getContext(), layout, chip);
  auto tiles = llvm::filter_to_vector(llvm::drop_end(candidates), mayBeChosen);
  tiles.push_back(candidates.back());
  if (isStatic)
    tiles.truncate(1);
  return GPUScheduleAttr::get(op.getContext(), layout.sparse, tiles, kMinBlocks,
                              /*scaleDepth=*/0, /*symmetric=*/false,
                              /*decoder=*/{});
}

static LogicalResult checkAttention(AttentionOp op) {
  for (auto operand : {op.getQuery(), op.getValue()})
    if (int64_t depth = operand.getType().getShape().back();
        depth > kMaxAttentionDepth)
      return emitError(op.getLoc())
             << "attention on a GPU has a depth of at most "
             << kMaxAttentionDepth << ", but got " << depth;
  Type type = getElementTypeOrSelf(op.getQuery());
  if (type.isF16() || type.isBF16())
    return success();
  return emitError(op.getLoc()) << "a GPU's attention kernel cannot multiply "
                                << type << ": choose the precision f16 or bf16";
}

/// The layout's `scaleDepth` for a weight that the kernel can decode, or zero.
static int64_t chooseScaleDepth(GroupQuantizedAttr encoding,
                                FragmentLayout layout) {
  if (!encoding || encoding.getBits() > 4 || layout.getElementBytes() != 2)
    return 0;
  auto type = cast<FloatType>(encoding.getType().getElementType());
  float largest =
      APFloat::getLargest(type.getFloatSemantics()).convertToFloat();
  if (!llvm::all_of(getFloats(encoding.getScales()),
                    [&](float scale) { return std::abs(scale) <= largest; }))
    return 0;

  if (encoding.getGroupSize() >=
      encoding.getType().getDimSize(encoding.getDim()))
    return layout.getPanelDepth();
  int64_t depth = std::gcd(encoding.getGroupSize(), layout.getPanelDepth());
  return depth < layout.getFragmentDepth() ? 0 : depth;
}

/// The instruction, with the weight's type unless that is a 16-bit float.
static std::string getKernelName(FragmentLayout layout) {
  StringRef type = layout.scaleDepth                        ? ".int4"
                   : layout.format == OperandFormat::TF32   ? ".tf32"
                   : layout.format == OperandFormat::I8     ? ".s8"
                   : layout.format == OperandFormat::F8E4M3 ? ".e4m3"
                                                            : "";
  return llvm::formatv("mma{0}.m16n8k{1}{2}", layout.sparse ? ".sp" : "",
                       layout.getFragmentDepth(), type);
}

static LogicalResult schedule(MaskedMatmulOp op, WeightPacker &packer,
                              StringRef chip) {
  std::optional<OperandFormat> format = getOperandFormat(op);
  if (!format)
    return emitError(op.getLoc()) << "a GPU's tensor cores cannot multiply "
                                  << getElementTypeOrSelf(op.getInput())
                                  << ": choose the precision f16, bf16 or tf32";
  auto schedule = dyn_cast_if_present<GPUScheduleAttr>(op.getScheduleAttr());
  if (isa_and_present<PackedAttr>(op.getWeight().getType().getEncoding()))
    return schedule ? success()
                    : op.emitOpError("has a weight packed for another target");

  FragmentLayout layout{*format};
  int64_t group = layout.getGroupSize();
  bool hasPattern =
      packer.isFrozen(op) && op.getPattern().implies(group / 2, group);
  layout.sparse = schedule ? schedule.getSparse() : hasPattern;
  if (layout.sparse && !hasPattern)
    return op.emitOpError("needs a frozen ")
           << group / 2 << ":" << group << " weight for a sparse schedule";

  layout.scaleDepth = chooseScaleDepth(packer.getGroupQuantized(op), layout);
  if (layout.scaleDepth)
    op->setAttr(kScaleDepthAttrName,
                Builder(op).getI64IntegerAttr(layout.scaleDepth));
  else
    op->removeAttr(kScaleDepthAttrName);
  if (!schedule)
    schedule = chooseSchedule(op, layout, chip);
  return packer.apply(op,
                      {schedule, getKernelName(layout), layout.sparse,
                       /*decodes=*/layout.scaleDepth != 0},
                      [&](const WeightMatrix &weight) {
                        return sparse_opt::packFragments(
                            {weight.rows, weight.depth, weight.values,
                             weight.codes, weight.groupSize, weight.scales,
                             weight.zeroPoints},
                            getFragmentLayout(op));
                      });
}

namespace {
struct ScheduleGPUPass : asp::impl::ScheduleGPUPassBase<ScheduleGPUPass> {
  using Base::Base;

  void runOnOperation() override {
    WeightPacker packer(getOperation());
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (auto matmul = dyn_cast<MaskedMatmulOp>(op))
        return schedule(matmul, packer, chip);
      if (auto attention = dyn_cast<AttentionOp>(op))
        return checkAttention(attention);
      return success();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
