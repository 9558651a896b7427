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
class ScatterAddGenerator : public PointGenerator {
public:
  explicit ScatterAddGenerator(ScatterAddOp op) : op(op) {}

private:
  void emitPoint(DeviceBuilder &builder, const KernelArguments &arguments,
                 ArrayRef<Int> point) const override {
    emitScatterAdd(builder, arguments, op, point[0], getSpace(arguments)[0],
                   [&](auto visit) { visit(point[1], {}); });
  }

  /// The number of bands and of columns.
  SmallVector<Int> getSpace(const KernelArguments &arguments) const override {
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
