//===- Transposed.cpp - Operands that lie the other way round -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The gradient of a weight sums over tokens, so its factors are activations
// that are read across their rows.
//
//===----------------------------------------------------------------------===//
//
//===----------------------------------------------------------------------===//

#include "TrainingKernels.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

void cpu::copyElements(CodeBuilder &b, Pointer source, Pointer target,
                       Int count, int64_t lanes) {
  forEachVector(b, count, lanes, [&](Int offset, Value mask) {
    (target + offset)
        .store(b.castFloat((source + offset).load(lanes, mask),
                           target.getElementType()),
               mask);
  });
}

void cpu::multiplyStrided(CodeBuilder &b, const PanelEmitter &panels,
                          Pointer sums, Value overwrite,
                          const StridedWeights &weights, Int rows, Int columns,
                          int64_t maxColumns, Pointer panel) {
  constexpr int64_t kRows = 64, kStride = kRows + 16, kFarApart = 256;
  if (weights.rowStride.getConstant() != 1 ||
      weights.columnStride.getConstant().value_or(kFarApart) < kFarApart)
    return panels.multiply(sums, overwrite, weights, rows, columns, panel);

  StridedWeights copy = {b.allocate(b.getF32Type(), maxColumns * kStride),
                         b.index(2), b.index(1), b.index(kStride)};
  b.loop(b.index(0), rows, kRows, [&](Int first) {
    Int count = (rows - first).min(kRows);
    b.loop(b.index(0), columns, 1, [&](Int column) {
      copyElements(b, weights.data + column * weights.columnStride + first,
                   copy.data + column * kStride, count,
                   panels.getVectorType().getNumElements());
    });
    panels.multiply(panels.getRow(sums, first), overwrite, copy, count, columns,
                    panel);
  });
}

namespace {
/// Evaluates a generic into a panel, with lanes along the loop `across` that
/// its inputs are contiguous in, and transposes that into the result.
class TransposingGenerator : public TaskGenerator {
public:
  TransposingGenerator(linalg::GenericOp op, unsigned along, unsigned across,
                       const Context &context)
      : TaskGenerator(context), op(op), along(along), across(across),
        sizes(arguments.getLoopSizes()), taskSpace(sizes) {
    taskSpace[along] = sizes[along].ceilDiv(kRows);
    taskSpace[across] =
        PanelEmitter::countPanels(sizes[across], lanes, kPanelVectors);
  }

  Int countTasks() override { return b.product(taskSpace); }

  void emitTask(Int task) override {
    SmallVector<Int> corner = b.delinearize(task, taskSpace);
    PanelEmitter panels(b, lanes, kPanelVectors, sizes[across], corner[across]);
    corner[across] = panels.getTokens().first;
    corner[along] = corner[along] * kRows;
    Int rows = (sizes[along] - corner[along]).min(kRows);

    Pointer panel = panels.allocate(kRows);
    b.loop(b.index(0), rows, 1, [&](Int row) {
      forEachVector(b, panels.getTokens().count, lanes,
                    [&](Int offset, Value mask) {
                      PayloadPosition position = {corner, lanes, across, mask};
                      position.coordinates[along] = corner[along] + row;
                      position.coordinates[across] = corner[across] + offset;
                      panels.store(panels.getRow(panel, row) + offset,
                                   evaluate(position));
                    });
    });
    StridedView result = arguments.getView(*op.getDpsInitOperand(0));
    panels.unpack(panel, rows, kRows, [&](Int token, Pointer values) {
      corner[across] = token;
      copyElements(b, values, locate(result, corner), rows, lanes);
    });
  }

private:
  static Pointer locate(const StridedView &view, ArrayRef<Int> coordinates) {
    return view.at(llvm::to_vector(llvm::seq<unsigned>(coordinates.size())),
                   coordinates);
  }

  Value evaluate(const PayloadPosition &position) {
    Values inputs;
    for (OpOperand *input : op.getDpsInputOperands()) {
      StridedView view = arguments.getView(*input);
      inputs.push_back(loadLanes(b, locate(view, position.coordinates),
                                 view.strides[across], position));
    }
    inputs.emplace_back();
    return b.splat(
        emitPayload(b, arguments, *op.getBody(), inputs, position).front(),
        lanes);
  }

  static constexpr int64_t kRows = 128;

  linalg::GenericOp op;
  unsigned along, across;
  SmallVector<Int> sizes, taskSpace;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createTransposingGenerator(linalg::GenericOp op,
                                const TaskGenerator::Context &context) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (op.getNumResults() != 1 || op.getNumLoops() < 2 ||
      !op.isAllParallelLoops() ||
      !getElementTypeOrSelf(op.getResult(0)).isF32() ||
      !isVectorizable(*op.getBody()) ||
      op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)) ||
      !llvm::all_of(maps,
                    [](AffineMap map) { return map.isProjectedPermutation(); }))
    return nullptr;

  unsigned last = op.getNumLoops() - 1;
  unsigned along = maps.back().getDimPosition(last);
  std::optional<unsigned> across;
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (op.isScalar(input) ||
        (map.isPermutation() && map.getDimPosition(last) == along))
      return nullptr;
    if (map.isPermutation())
      across = map.getDimPosition(last);
  }
  auto isShort = [&](unsigned loop) {
    int64_t size = op.getStaticLoopRanges()[loop];
    return ShapedType::isStatic(size) && size < context.lanes;
  };
  if (!across || isShort(along) || isShort(*across))
    return nullptr;
  return std::make_unique<TransposingGenerator>(op, along, *across, context);
}
