//===- Kernel.h - Outlined kernels and their arguments ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `--asp-outline-kernels` moves each op that computes into a function on
// tensors. A back end then writes a launcher for each such kernel, and
// `--asp-lower-entry-points` calls the launchers and drops the kernels.
//
// A launcher takes the `abi::Call` and a list of 64-bit words: the address of
// `failedCheck`; for each argument of the kernel, a scalar's bits, or a
// tensor's address and dynamic sizes; and the address of each result.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_KERNEL_H
#define SPARSE_OPT_CODEGEN_COMMON_KERNEL_H

#include "sparse-opt/Codegen/Common/CodeBuilder.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::asp {

/// A function that holds one `linalg.generic`, `asp.masked_matmul`, `asp.norm`
/// or `asp.attention`, and the constants that it uses.
class Kernel {
public:
  explicit Kernel(func::FuncOp function) : function(function) {}

  static constexpr StringLiteral kAttrName = "asp.kernel";
  static std::vector<Kernel> collect(ModuleOp module);

  func::FuncOp getFunction() const { return function; }
  StringRef getName() const { return getFunction().getSymName(); }
  Operation *getOp() const;
  unsigned getNumWords() const;

  std::string getLauncherName() const { return (getName() + "_launch").str(); }
  /// Creates the launcher with just its terminator, and points `builder` at it.
  /// Its first argument is the call, and the others are the words.
  LLVM::LLVMFuncOp createLauncher(CodeBuilder &builder) const;

private:
  func::FuncOp function;
};

/// Creates a function with just a terminator, and points `builder` at that.
LLVM::LLVMFuncOp createVoidFunction(CodeBuilder &builder, StringRef name,
                                    ArrayRef<Type> arguments,
                                    LLVM::Linkage linkage);

/// Loads the field at `offset` bytes in an `abi::Call`.
Value loadCallField(CodeBuilder &builder, Value call, size_t offset, Type type);

/// Stores `i64` words on the stack and returns their address.
Value spillWords(CodeBuilder &builder, ValueRange words);

/// Converts a scalar or an address to an `i64` word.
Value toWord(CodeBuilder &builder, Value value);

/// A dense, row-major tensor in memory.
struct Buffer {
  Pointer data;
  SmallVector<Int> sizes;
};

/// A buffer seen from the loops of an op, through a projected permutation.
struct StridedView {
  Pointer data;
  /// In elements, for each loop; the constant zero where it broadcasts.
  SmallVector<Int> strides;

  /// The address at the given coordinates of `loops`, and zero in the others.
  Pointer at(ArrayRef<unsigned> loops, ArrayRef<Int> coordinates) const;
};

/// Decodes a kernel's words in whichever function has them: the launcher, a
/// task or a GPU kernel. Keys are values in the kernel's own function.
class KernelArguments {
public:
  /// The addresses of buffers get the given LLVM address space.
  KernelArguments(CodeBuilder &builder, Kernel kernel, ValueRange words,
                  unsigned addressSpace = 0);

  /// The buffer of a tensor argument, or of a result of the op. The buffer of
  /// an `outs` operand may be read only where a generic's payload uses it.
  const Buffer &getBuffer(Value tensor) const { return buffers.at(tensor); }
  /// A scalar argument or constant.
  Value getScalar(Value scalar) const;
  /// For an op with indexing maps: the number of iterations of each loop.
  SmallVector<Int> getLoopSizes() const;
  /// For an op with indexing maps: the view of an operand or, given an `outs`
  /// operand, of its result.
  StridedView getView(OpOperand &operand) const;
  /// The row-major strides of a buffer.
  SmallVector<Int> getStrides(const Buffer &buffer) const;
  /// Reports `message` to the caller of the model unless `condition` holds.
  void check(Value condition, StringAttr message) const;

private:
  CodeBuilder &builder;
  Kernel kernel;
  Pointer failedCheck;
  DenseMap<Value, Buffer> buffers;
  DenseMap<Value, Value> scalars;
};

/// The elements of `values` at the given positions.
SmallVector<Int> selectLoops(ArrayRef<Int> values, ArrayRef<unsigned> loops);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_KERNEL_H
