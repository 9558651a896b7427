//===- Generic.cpp - Any linalg.generic on a GPU --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A thread computes one point of the parallel loops, or a short vector of them,
// and runs the reduction loops by itself.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "sparse-opt/Codegen/Common/Payload.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
class GenericGenerator : public PointGenerator {
public:
  explicit GenericGenerator(linalg::GenericOp op) : op(op) {
    op.getParallelDims(loops);
    if (loops.empty())
      return;

    // Neighbouring threads write neighbouring results.
    AffineMap map = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
    llvm::sort(loops, [&](unsigned lhs, unsigned rhs) {
      auto position = [&](unsigned loop) {
        return map.getResultPosition(getAffineDimExpr(loop, op.getContext()));
      };
      return position(lhs) < position(rhs);
    });
    // A reduction has few points, and needs a thread for each.
    if (op.getNumReductionLoops() == 0 && isVectorizable(op, loops.back()))
      width = chooseVectorWidth(op.getStaticLoopRanges()[loops.back()]);
  }

private:
  void emitPoint(DeviceBuilder &builder, const KernelArguments &arguments,
                 ArrayRef<Int> point) const override {
    PayloadPosition position;
    position.coordinates.assign(op.getNumLoops(), builder.index(0));
    for (auto [loop, coordinate] : llvm::zip_equal(loops, point))
      position.coordinates[loop] =
          loop == loops.back() ? coordinate * width : coordinate;
    if (width > 1) {
      position.lanes = width;
      position.laneLoop = loops.back();
    }
    emitGenericPoint(builder, arguments, op, position);
  }

  /// The number of threads along each of `loops`.
  SmallVector<Int> getSpace(const KernelArguments &arguments) const override {
    SmallVector<Int> space = selectLoops(arguments.getLoopSizes(), loops);
    if (width > 1)
      space.back() = space.back() / width;
    return space;
  }

  mutable linalg::GenericOp op;
  /// The parallel loops, the fastest last.
  SmallVector<unsigned> loops;
  int64_t width = 1;
};
} // namespace

std::unique_ptr<Generator>
mlir::asp::createGenericGenerator(linalg::GenericOp op) {
  return std::make_unique<GenericGenerator>(op);
}
