//===- Pixels.h - Moves images into and out of panels -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The tokens of a convolution are its output pixels, which are neighbours in
// memory, as a panel's lanes are. A panel's row is then a run of one channel at
// one position of the kernel, and nothing is unfolded or transposed.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_PIXELS_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_PIXELS_H

#include "Panel.h"
#include "sparse-opt/Codegen/Common/Kernel.h"

namespace mlir::asp::cpu {

/// Reads the input and writes the result for one panel of a convolution.
class PixelAccess {
public:
  /// `batch` has a coordinate for each batch loop.
  PixelAccess(CodeBuilder &builder, const KernelArguments &arguments,
              MaskedMatmulOp op, const PanelEmitter &panels,
              ArrayRef<Int> batch);

  /// Fills `panel` with `columns` steps of the reduction.
  void pack(Pointer panel, Int firstColumn, Int columns) const;

  /// Runs the epilogue on `features` rows of `sums`, and stores the results.
  void emitResults(Pointer sums, Int firstFeature, Int features) const;

private:
  StridedView getView(OpOperand &operand) const;
  /// The offset in the input of a point of some loops, in row-major order.
  Int getOffset(ArrayRef<unsigned> group, Int point) const;
  /// From one pixel of a row of the result to the next, in the input.
  Int getStep() const { return input.strides[loops.tokens.back()]; }
  Value loadOrigins(Int lane) const;

  /// Most vectors lie in at most two rows of the image. They blend a run that
  /// starts at their first pixel with one that ends at their last.
  std::pair<Int, Int> getRuns(Int lane) const;
  void findRuns(int64_t width);

  /// The offset in the input that each of `columns` has at the first pixel.
  Pointer listColumns(Int firstColumn, Int columns) const;
  /// Gives a vector of pixels, from the address of a column's first pixel.
  using Loader = function_ref<Value(Pointer)>;
  /// Calls `fill` with the fastest loader that suits the vector at `lane`.
  void fillVector(Int lane, function_ref<void(Loader)> fill) const;

  /// The last token loops, along which the result and all extras are evenly
  /// spaced.
  ArrayRef<unsigned> getRunLoops() const;

  CodeBuilder &b;
  const KernelArguments &arguments;
  mutable MaskedMatmulOp op;
  const PanelEmitter &panels;
  SmallVector<Int> batch, sizes;
  MatmulLoops loops;
  int64_t lanes;
  StridedView input;
  /// Where each lane's window starts in the input.
  Pointer origins;
  /// Whether each lane is in its vector's first run and, at a vector's first
  /// lane, whether the two runs cover it.
  Pointer inHead, blends;
};

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_PIXELS_H
