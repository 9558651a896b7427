//===- Schedule.cpp - Tiles and packed weights for a GPU ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CostModel.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/Common/Weights.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Compression/SpQRFragments.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace mlir::asp {
#define GEN_PASS_DEF_SCHEDULEGPUPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;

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

/// The `GPUProduct::group` of a weight.
static int64_t findGroup(GroupQuantizedAttr encoding,
                         const GPUProduct &product) {
  if (!encoding || encoding.getBits() > 4 ||
      FragmentLayout{product.operands}.getElementBytes() != 2)
    return 0;
  auto type = cast<FloatType>(encoding.getType().getElementType());
  float largest =
      APFloat::getLargest(type.getFloatSemantics()).convertToFloat();
  if (!llvm::all_of(getFloats(encoding.getScales()),
                    [&](float scale) { return std::abs(scale) <= largest; }))
    return 0;

  // Deep panels must not add padding.
  int64_t group = llvm::alignTo(product.depth, 64) % 128 == 0 ? 128 : 64;
  if (encoding.getGroupSize() < product.depth)
    group = std::gcd(encoding.getGroupSize(), group);
  return group < 16 ? 0 : group;
}

/// The instructions, with the weight's type unless that is a 16-bit float.
static std::string getKernelName(FragmentLayout layout, ScheduleChoice choice) {
  StringRef type = layout.spqr                              ? ".spqr"
                   : layout.scaleDepth                      ? ".int4"
                   : layout.format == OperandFormat::TF32   ? ".tf32"
                   : layout.format == OperandFormat::I8     ? ".s8"
                   : layout.format == OperandFormat::F8E4M3 ? ".e4m3"
                                                            : "";
  SmallVector<std::string, 2> names;
  for (GPUTileAttr tile : choice.schedule.getTiles()) {
    std::string name = llvm::formatv(
        "{0}{1}.{2}k{3}{4}", stringifyGPUFamily(tile.getFamily()),
        layout.sparse ? ".sp" : "", tile.usesWarpgroups() ? "m64" : "m16n8",
        layout.getFragmentDepth(), type);
    if (!llvm::is_contained(names, name))
      names.push_back(name);
  }
  return llvm::join(names, "+") + (choice.tuned ? " (tuned)" : "");
}

namespace {
/// Schedules the products of one module.
struct Scheduler {
  LogicalResult schedule(MaskedMatmulOp op);

  StringRef chip;
  WeightPacker packer;
  TuningTable table;
  GPUScheduleAttr forced;
  /// Each distinct product without a schedule of its own, with the choice for
  /// it.
  std::vector<std::pair<GPUProduct, ScheduleChoice>> choices;
  SymbolTableCollection symbols;

private:
  GPUProduct describe(MaskedMatmulOp op);
  ScheduleChoice choose(MaskedMatmulOp op, const GPUProduct &product);
};
} // namespace

GPUProduct Scheduler::describe(MaskedMatmulOp op) {
  GPUProduct product = describeProduct(op, chip);
  int64_t size = FragmentLayout{product.operands}.getGroupSize();
  product.frozen = packer.isFrozen(op);
  product.spqr = packer.getSpQR(op) &&
                 FragmentLayout{product.operands}.getElementBytes() == 2;
  product.sparse = product.frozen && !product.spqr &&
                   op.getPattern().implies(size / 2, size);
  GroupQuantizedAttr encoding = packer.getGroupQuantized(op);
  product.group = findGroup(encoding, product);
  product.symmetric = product.group && !encoding.getZeroPoints();
  return product;
}

ScheduleChoice Scheduler::choose(MaskedMatmulOp op, const GPUProduct &product) {
  if (auto own = dyn_cast_if_present<GPUScheduleAttr>(op.getScheduleAttr()))
    return {completeSchedule(product, own)};
  if (forced && product.frozen)
    return {completeSchedule(product, forced)};

  auto known = llvm::find_if(
      choices, [&](const auto &entry) { return entry.first == product; });
  if (known == choices.end())
    known = choices.emplace(known, product,
                            chooseSchedule(op.getContext(), product, table));
  ScheduleChoice choice = known->second;
  if (product.sparse && !choice.schedule.getSparse())
    getFrozenParam(op.getWeight(), symbols)
        .setReason(choice.tuned
                       ? "the tuning table has a faster dense kernel"
                       : "the cost model expects a dense kernel to be faster");
  return choice;
}

LogicalResult Scheduler::schedule(MaskedMatmulOp op) {
  if (!getOperandFormat(op))
    return emitError(op.getLoc()) << "a GPU's tensor cores cannot multiply "
                                  << getElementTypeOrSelf(op.getInput())
                                  << ": choose the precision f16, bf16 or tf32";
  if (isa_and_present<PackedAttr>(op.getWeight().getType().getEncoding()))
    return isa_and_present<GPUScheduleAttr>(op.getScheduleAttr())
               ? success()
               : op.emitOpError("has a weight packed for another target");

  GPUProduct product = describe(op);
  ScheduleChoice choice = choose(op, product);
  FragmentLayout layout = getFragmentLayout(product.operands, choice.schedule);
  if (layout.sparse && !product.sparse)
    return op.emitOpError("needs a frozen ")
           << layout.getGroupSize() / 2 << ":" << layout.getGroupSize()
           << " weight for a sparse schedule";

  KernelChoice kernel = {choice.schedule, getKernelName(layout, choice),
                         layout.sparse,
                         /*decodes=*/layout.spqr || layout.scaleDepth != 0};
  if (layout.spqr) {
    packer.applySpQR(op, kernel, [&](const auto &matrix) {
      return packPanels(matrix, layout.rowMultiple);
    });
    return success();
  }
  return packer.apply(op, kernel, [&](const WeightMatrix &weight) {
    return sparse_opt::packFragments({weight.rows, weight.depth, weight.values,
                                      weight.codes, weight.groupSize,
                                      weight.scales, weight.zeroPoints},
                                     layout);
  });
}

static LogicalResult writeCandidates(const Scheduler &scheduler, StringRef path,
                                     Location loc) {
  TuningTable table;
  for (const GPUProduct &product : llvm::make_first_range(scheduler.choices))
    for (const GPUProduct &each : listTokenClasses(product))
      for (GPUScheduleAttr schedule : listGPUSchedules(loc.getContext(), each))
        table.entries.push_back({each, schedule});
  if (llvm::Error error = llvm::writeToOutput(path, [&](raw_ostream &os) {
        table.print(os);
        return llvm::Error::success();
      }))
    return emitError(loc, "cannot write the candidates to ")
           << llvm::toString(std::move(error));
  return success();
}

namespace {
struct ScheduleGPUPass : asp::impl::ScheduleGPUPassBase<ScheduleGPUPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(scheduleAll(getOperation())))
      signalPassFailure();
  }

  LogicalResult scheduleAll(ModuleOp module) {
    auto emitError = [&] { return mlir::emitError(module.getLoc()); };
    if (!Chip::find(chip, emitError))
      return failure();
    Scheduler scheduler{chip, WeightPacker(module)};
    if (!tuning.empty()) {
      FailureOr<TuningTable> table = TuningTable::read(tuning, &getContext());
      if (failed(table))
        return failure();
      scheduler.table = std::move(*table);
    }
    if (!schedule.empty()) {
      scheduler.forced = dyn_cast_if_present<GPUScheduleAttr>(
          parseAttribute(schedule, &getContext()));
      if (!scheduler.forced)
        return emitError() << "'schedule' must be an #asp.gpu_schedule";
    }

    WalkResult result = module.walk([&](Operation *op) -> WalkResult {
      if (auto matmul = dyn_cast<MaskedMatmulOp>(op))
        return scheduler.schedule(matmul);
      if (auto attention = dyn_cast<AttentionOp>(op))
        return checkAttention(attention);
      return success();
    });
    if (result.wasInterrupted())
      return failure();
    return candidates.empty()
               ? success()
               : writeCandidates(scheduler, candidates, module.getLoc());
  }
};
} // namespace
