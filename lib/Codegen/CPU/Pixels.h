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
  /// Fills the vector at `lane` of each row with what `load` makes of the
  /// address that the row has for the first pixel of the input.
  void fillVector(Pointer panel, Int lane, Int firstColumn, Int columns,
                  function_ref<Value(Pointer)> load) const;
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
};

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_PIXELS_H
