//===- Schedule.cpp - How products are blocked and packed -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Schedule.h"

#include "Panel.h"
#include "Tasks.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Common/Weights.h"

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

/// The part of a 32 KiB first-level cache that the activations may fill.
static constexpr int64_t kPanelBytes = 24 * 1024;

PairLayout cpu::getPairLayout(CPUScheduleAttr schedule, PatternAttr pattern) {
  if (!schedule.getSparse())
    return {schedule.getDepth()};
  return {schedule.getDepth(),
          schedule.getDepth() / pattern.getGroupSize() * pattern.getKept()};
}

static CPUScheduleAttr chooseSchedule(MaskedMatmulOp op, bool frozen,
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

namespace {
struct ScheduleCPUKernelsPass
    : asp::impl::ScheduleCPUKernelsPassBase<ScheduleCPUKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> vectorLanes =
        getVectorLanes(getOperation().getLoc(), lanes);
    if (failed(vectorLanes))
      return signalPassFailure();

    WeightPacker packer(getOperation());
    WalkResult result =
        getOperation().walk([&](MaskedMatmulOp op) -> WalkResult {
          if (op.getSchedule())
            return success();
          CPUScheduleAttr schedule =
              chooseSchedule(op, packer.isFrozen(op), *vectorLanes);
          std::string name = llvm::formatv(
              "cpu {0} 2x{1}", schedule.getSparse() ? "sparse" : "dense",
              schedule.getVectors() * schedule.getLanes());
          return packer.apply(op, {schedule, name, schedule.getSparse()},
                              [&](const WeightMatrix &matrix) {
                                return packPairs(
                                    matrix.values, matrix.rows, matrix.depth,
                                    getPairLayout(schedule, op.getPattern()));
                              });
        });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
