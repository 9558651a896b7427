//===- Schedule.cpp - How products are blocked and packed -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Schedule.h"

#include "Instructions.h"
#include "Panel.h"
#include "TrainingKernels.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Common/Weights.h"
#include "sparse-opt/Compression/SpQRStrips.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"
#include "sparse-opt/Runtime/ABI.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace mlir::asp {
#define GEN_PASS_DEF_SCHEDULECPUKERNELSPASS
#include "sparse-opt/Codegen/CPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::PairLayout;
using sparse_opt::StripLayout;

//===----------------------------------------------------------------------===//
// Lanes are tokens
//===----------------------------------------------------------------------===//

/// The part of a 32 KiB first-level cache that the activations may fill.
static constexpr int64_t kPanelBytes = 24 * 1024;

PairLayout cpu::getPairLayout(CPUScheduleAttr schedule, PatternAttr pattern) {
  if (!schedule.getSparse())
    return {schedule.getDepth()};
  return {schedule.getDepth(),
          schedule.getDepth() / pattern.getGroupSize() * pattern.getKept()};
}

static CPUScheduleAttr choosePanels(MaskedMatmulOp op, bool frozen,
                                    int64_t lanes) {
  int64_t depth =
      std::min<int64_t>(kPanelBytes / (kPanelVectors * lanes * sizeof(float)),
                        PairLayout::kMaxDepth);

  // A sparse step costs more than a dense one, and blocks hold whole groups.
  PatternAttr pattern = op.getPattern();
  int64_t multiple = PairLayout::kStepMultiple;
  int64_t sparseMultiple = std::lcm<int64_t>(multiple, pattern.getGroupSize());
  bool sparse = frozen && pattern.isGrouped() &&
                2 * pattern.getKept() <= pattern.getGroupSize() &&
                sparseMultiple <= depth;
  if (sparse)
    multiple = sparseMultiple;
  depth -= depth % multiple;

  // Equal blocks need the least padding.
  int64_t columns = 1;
  for (unsigned loop : op.classifyLoops().reduction)
    columns *= std::max<int64_t>(op.getStaticLoopRanges()[loop], 0);
  if (columns > 0)
    depth = llvm::alignTo(
        llvm::divideCeil(columns, llvm::divideCeil(columns, depth)), multiple);
  return CPUScheduleAttr::get(op.getContext(), lanes, kPanelVectors, depth,
                              sparse);
}

static std::vector<char> pack(const WeightMatrix &matrix, MaskedMatmulOp op,
                              CPUScheduleAttr schedule) {
  return packPairs(matrix.values, matrix.rows, matrix.depth,
                   getPairLayout(schedule, op.getPattern()));
}

static KernelChoice describe(CPUScheduleAttr schedule) {
  return {schedule,
          llvm::formatv("cpu {0} 2x{1}",
                        schedule.getSparse() ? "sparse" : "dense",
                        schedule.getVectors() * schedule.getLanes()),
          schedule.getSparse()};
}

//===----------------------------------------------------------------------===//
// Lanes are features
//===----------------------------------------------------------------------===//

/// The number of iterations of `loops`, or `kDynamic`.
static int64_t getStaticSize(MaskedMatmulOp op, ArrayRef<unsigned> loops) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  int64_t size = 1;
  for (unsigned loop : loops) {
    if (ShapedType::isDynamic(ranges[loop]))
      return ShapedType::kDynamic;
    size *= ranges[loop];
  }
  return size;
}

StripLayout cpu::getStripLayout(CPUStripsAttr schedule, MaskedMatmulOp op) {
  MatmulLoops loops = op.classifyLoops();
  return {.rows = getStaticSize(op, loops.features),
          .columns = getStaticSize(op, loops.reduction),
          .lanes = schedule.getLanes(),
          .bits = schedule.getWeights().getIntOrFloatBitWidth(),
          .sparse = schedule.getSparse(),
          .sliceDepth = schedule.getDepth(),
          .group = schedule.getGroup(),
          .zeroPoints = schedule.getZeroPoints()};
}

/// Every kind of run divides this many columns.
static constexpr int64_t kDepthMultiple = 2 * StripLayout::kRunWeights;

/// The columns that share a record, or zero if no kernel decodes `encoding`.
static int64_t chooseGroup(GroupQuantizedAttr encoding, int64_t columns) {
  constexpr int64_t kMaxGroup = 512;
  if (!encoding || encoding.getBits() > 4)
    return 0;
  int64_t size = encoding.getGroupSize();
  if (size >= columns)
    return std::clamp<int64_t>(llvm::alignTo(columns, kDepthMultiple),
                               kDepthMultiple, kMaxGroup / 2);
  for (int64_t group = kMaxGroup; group > 0; group -= kDepthMultiple)
    if (size % group == 0)
      return group;
  return 0;
}

/// Only 2:4 has sparse strips. For other patterns, dense strips beat sparse
/// panels up to this many tokens.
static constexpr int64_t kTokensFasterDense = 6;

/// Returns null if `panels` suit the product better, whatever its tokens.
static CPUStripsAttr chooseStrips(MaskedMatmulOp op, WeightPacker &packer,
                                  VectorTarget target, CPUScheduleAttr panels) {
  // Sums fill the registers that decoding leaves, out of 16.
  constexpr int64_t kTokens = 12, kTokensWithScales = 8;
  // The activations of one token in a slice.
  constexpr int64_t kSliceBytes = 1536;

  if (!packer.isFrozen(op) || (isConvolution(op) && !op.isQuantized()))
    return {};
  Builder builder(op.getContext());
  MatmulLoops loops = op.classifyLoops();
  int64_t columns = getStaticSize(op, loops.reduction);
  int64_t numTokens = getStaticSize(op, loops.tokens);
  bool isDynamic = ShapedType::isDynamic(numTokens);
  bool sparse = packer.isTwoOfFour(op);
  GroupQuantizedAttr encoding = packer.getGroupQuantized(op);
  int64_t group = chooseGroup(encoding, columns);

  Type weights = group ? builder.getI4Type() : builder.getI8Type();
  int64_t tokens = group ? kTokensWithScales : kTokens;
  int64_t depth = kSliceBytes / 2;
  Attribute otherwise;
  if (!group && !op.isQuantized()) {
    if (panels.getSparse() && !sparse)
      tokens = kTokensFasterDense;
    if (isDynamic ? !loops.batch.empty() : numTokens > tokens)
      return {};
    weights = builder.getF32Type();
    depth = kSliceBytes / sizeof(float);
    otherwise = isDynamic ? panels : Attribute();
  }
  if (!isDynamic)
    tokens = std::clamp<int64_t>(numTokens, 1, tokens);
  return builder.getAttr<CPUStripsAttr>(
      target.instructions, target.lanes, tokens,
      depth - depth % std::max(group, kDepthMultiple), weights, sparse, group,
      group && encoding.getZeroPoints(), otherwise);
}

static std::vector<char> pack(const WeightMatrix &matrix, MaskedMatmulOp op,
                              CPUStripsAttr schedule) {
  StripLayout layout = getStripLayout(schedule, op);
  if (layout.group)
    return packStrips(sparse_opt::GroupCodes{matrix.codes, matrix.groupSize,
                                             matrix.scales, matrix.zeroPoints},
                      layout);
  if (op.isQuantized())
    return packStrips(matrix.codes, layout,
                      getByteProduct(schedule.getInstructions()));

  std::vector<char> bytes;
  if (schedule.getOtherwise()) {
    bytes = pack(matrix, op, cast<CPUScheduleAttr>(schedule.getOtherwise()));
    bytes.resize(
        llvm::alignTo(bytes.size(), sparse_opt::abi::kBufferAlignment));
  }
  llvm::append_range(bytes, packStrips(matrix.values, layout));
  return bytes;
}

static KernelChoice describe(CPUStripsAttr schedule) {
  std::string name =
      llvm::formatv("cpu {0}", schedule.getSparse() ? "sparse" : "dense");
  bool sparse = schedule.getSparse();
  if (auto panels = cast_if_present<CPUScheduleAttr>(schedule.getOtherwise())) {
    name = describe(panels).name +
           (panels.getSparse() == sparse ? " or" : " or dense");
    sparse = panels.getSparse();
  }
  if (auto integer = dyn_cast<IntegerType>(schedule.getWeights()))
    name += llvm::formatv(" int{0}", integer.getWidth());
  name += llvm::formatv(" {0}x{1}", schedule.getLanes(), schedule.getTokens());
  return {schedule, name, sparse, schedule.getGroup() != 0};
}

static void scheduleSpQR(MaskedMatmulOp op, WeightPacker &packer,
                         VectorTarget target) {
  namespace spqr = sparse_opt::spqr;
  // More tokens share the work of decoding, but crowd the first-level cache.
  constexpr int64_t kTokens = 16;
  int64_t tokens = getStaticSize(op, op.classifyLoops().tokens);
  tokens = ShapedType::isDynamic(tokens)
               ? kTokens
               : std::clamp<int64_t>(tokens, 1, kTokens);
  Builder builder(op.getContext());
  auto schedule = builder.getAttr<CPUStripsAttr>(
      target.instructions, target.lanes, tokens, spqr::StripLayout::kSliceDepth,
      builder.getIntegerType(spqr::kBits), /*sparse=*/false, /*group=*/0,
      /*zeroPoints=*/false, /*otherwise=*/Attribute());
  packer.applySpQR(op,
                   {schedule,
                    llvm::formatv("cpu spqr {0}x{1}", target.lanes, tokens),
                    /*sparse=*/false, /*decodes=*/true},
                   spqr::packStrips);
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

namespace {
struct ScheduleCPUKernelsPass
    : asp::impl::ScheduleCPUKernelsPassBase<ScheduleCPUKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<VectorTarget> target =
        VectorTarget::get(getOperation().getLoc(), lanes, instructions);
    if (failed(target))
      return signalPassFailure();

    WeightPacker packer(getOperation());
    SymbolTableCollection symbols;
    WalkResult result =
        getOperation().walk([&](MaskedMatmulOp op) -> WalkResult {
          if (op.getMask() && !packer.isFrozen(op))
            return packAtRunTime(
                op, choosePanels(op, /*frozen=*/true, target->lanes), symbols);
          if (op.getSchedule())
            return success();
          if (packer.getSpQR(op)) {
            scheduleSpQR(op, packer, *target);
            return success();
          }
          ParamOp weight = getFrozenParam(op.getWeight(), symbols);
          if (weight && weight->hasAttr(kExactActivationsAttr))
            op->setAttr(kExactActivationsAttr, UnitAttr::get(&getContext()));
          auto apply = [&](auto schedule) {
            return packer.apply(op, describe(schedule),
                                [&](const WeightMatrix &matrix) {
                                  return pack(matrix, op, schedule);
                                });
          };
          CPUScheduleAttr panels =
              choosePanels(op, packer.isFrozen(op), target->lanes);
          CPUStripsAttr strips = chooseStrips(op, packer, *target, panels);
          if (strips && strips.getWeights().isF32() && panels.getSparse() &&
              !describe(strips).sparse)
            weight.setReason(
                llvm::formatv("dense is faster for up to {0} tokens",
                              kTokensFasterDense)
                    .str());
          return strips ? apply(strips) : apply(panels);
        });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
