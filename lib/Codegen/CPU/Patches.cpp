//===- Patches.cpp - The windows of a channels-last convolution -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patches.h"

#include "sparse-opt/Dialect/ASP/IR/Windows.h"

using namespace mlir;
using namespace mlir::asp;

StridedView cpu::getWindowedInput(const KernelArguments &arguments,
                                  MaskedMatmulOp op) {
  StridedView input = arguments.getView(op.getInputMutable());
  SmallVector<Int> strides =
      arguments.getStrides(arguments.getBuffer(op.getInput()));
  for (const Window &window : getWindows(op)) {
    Int stride = strides[window.dimension];
    input.strides[window.outputLoop] = stride * window.stride;
    input.strides[window.kernelLoop] = stride * window.dilation;
  }
  return input;
}

void cpu::copyPatch(CodeBuilder &b, const KernelArguments &arguments,
                    MaskedMatmulOp op, ArrayRef<Int> token, Pointer row) {
  constexpr int64_t kPieceElements = 64;
  MatmulLoops loops = op.classifyLoops();
  SmallVector<Int> sizes = arguments.getLoopSizes();
  StridedView input = getWindowedInput(arguments, op);
  input.data = input.at(loops.tokens, token);

  // The innermost loops walk one run of neighbours in the input.
  ArrayRef<unsigned> outer = loops.reduction;
  int64_t run = 1;
  while (!outer.empty() && input.strides[outer.back()].getConstant() == run)
    run *= *sizes[outer.consume_back()].getConstant();

  SmallVector<Int> outerSizes = selectLoops(sizes, outer);
  b.loop(b.index(0), b.product(outerSizes), 1, [&](Int index) {
    Pointer source = input.at(outer, b.delinearize(index, outerSizes));
    Pointer target = row + index * run;
    int64_t rest = run % kPieceElements;
    b.loop(b.index(0), b.index(run - rest), kPieceElements, [&](Int offset) {
      (target + offset).store((source + offset).load(kPieceElements));
    });
    if (rest)
      (target + (run - rest)).store((source + (run - rest)).load(rest));
  });
}
