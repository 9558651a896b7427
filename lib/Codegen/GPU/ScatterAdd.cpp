//===- ScatterAdd.cpp - GPU kernel for asp.scatter_add --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/ScatterAdd.h"
#include "Generators.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
/// A thread takes one column of a band of rows.
class ScatterAddGenerator : public Generator {
public:
  explicit ScatterAddGenerator(ScatterAddOp op) : op(op) {}

  int64_t getNumThreads() const override { return 128; }

  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const override {
    return builder.product(getThreadSpace(arguments)).ceilDiv(getNumThreads());
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int block) const override {
    SmallVector<Int> space = getThreadSpace(arguments);
    Int thread = block * getNumThreads() + builder.getThread();
    builder.when(thread < builder.product(space), [&] {
      SmallVector<Int> position = builder.delinearize(thread, space);
      emitScatterAdd(builder, arguments, op, position[0], space[0],
                     [&](auto visit) { visit(position[1], {}); });
    });
  }

private:
  /// The number of bands and of columns.
  SmallVector<Int> getThreadSpace(const KernelArguments &arguments) const {
    constexpr int64_t kMaxBands = 128;
    ArrayRef<Int> sizes = arguments.getBuffer(op.getResult()).sizes;
    return {sizes[0].min(kMaxBands), sizes[1]};
  }

  mutable ScatterAddOp op;
};
} // namespace

std::unique_ptr<Generator>
mlir::asp::createScatterAddGenerator(ScatterAddOp op) {
  return std::make_unique<ScatterAddGenerator>(op);
}
