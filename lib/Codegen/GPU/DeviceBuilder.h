//===- DeviceBuilder.h - GPU instructions for generators --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_DEVICEBUILDER_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_DEVICEBUILDER_H

#include "sparse-opt/Codegen/Common/CodeBuilder.h"

namespace mlir::asp {

inline constexpr int64_t kWarpSize = 32;
/// The most bytes that a thread moves with one instruction.
inline constexpr int64_t kChunkBytes = 16;

/// Builds the body of a GPU function. Each method is one instruction or a short
/// idiom. A register of `mma` operands is an `i32` full of elements. Tensor
/// cores take `f32` elements as tf32.
class DeviceBuilder : public CodeBuilder {
public:
  /// Starts a function that runs in blocks of `numThreads` threads, at the
  /// insertion point of `builder`. `shared` is the block's shared memory.
  DeviceBuilder(Location loc, OpBuilder &builder, int64_t numThreads,
                Value shared, ValueRange extraArguments);

  int64_t getNumThreads() const { return numThreads; }
  Int getThread() const { return thread; }
  Int getWarp() const { return thread / kWarpSize; }
  Int getLane() const { return thread % kWarpSize; }
  /// `getWarp`, in a form that ptxas knows to be the same in all lanes.
  Int getUniformWarp();
  /// The position of the block in the grid, with x running fastest.
  Int getBlockIndex();
  /// The blocks along x.
  Int getGridWidth();
  /// The values of the generator's extra parameters.
  ValueRange getExtraArguments() const { return extraArguments; }
  /// The bytes of shared memory.
  Pointer getShared() const { return shared; }

  /// Shares `count` items among the threads in unrolled rounds. A thread takes
  /// item `first + getThread()`; kept apart, `first` can become an immediate.
  void distribute(int64_t count, function_ref<void(int64_t first)> body);

  /// Has the first `numWarps` warps run `body`, as if they were the whole
  /// block, and the others `otherwise`. `warp` is the uniform one.
  void narrow(Int warp, int64_t numWarps, function_ref<void()> body,
              function_ref<void()> otherwise);
  /// A `loop` with a step of one that no compiler unrolls.
  void rolledLoop(Int begin, Int end, function_ref<void(Int)> body);
  Values rolledLoop(Int begin, Int end, ValueRange initial,
                    function_ref<Values(Int, ValueRange)> body);

  /// Waits for all threads of the block, and orders their memory accesses.
  void barrier();
  /// Returns an `i32` in global memory and adds one to it, modulo `limit`. The
  /// block that gets the last number sees what the others wrote before theirs.
  Value countArrival(Pointer counter, int64_t limit);
  /// Combines `value` over each run of `width` lanes; all of them get the
  /// result.
  Value reduceLanes(Value value, int64_t width,
                    function_ref<Value(Value, Value)> combine);

  /// Starts to copy 4, 8 or 16 bytes from global to shared memory. If `valid`
  /// is given and false, it reads nothing and writes zeros.
  void copyAsync(Pointer to, Pointer from, int64_t bytes, Value valid = {});
  /// Closes a group of copies.
  void commitCopies();
  /// Waits until at most the last `pending` of this thread's groups are left.
  void waitForCopies(int64_t pending);

  /// Loads 1, 2 or 4 matrices of 8 rows by 16 bytes, each into a register. Lane
  /// `l` gives the address of row `l % 8` of matrix `l / 8`.
  Values loadMatrices(Pointer row, int64_t count, bool transpose = false);
  /// Rounds two `f32` values to `type`, and packs them into a register.
  Value packPair(Value low, Value high, Type type);
  /// Rounds the `f32` in each register to tf32, which `mma` does not do itself.
  Values roundToTF32(ValueRange registers);
  /// Adds the product of 16 rows and 8 columns, each 32 bytes of elements of
  /// `type`, to four sums.
  Values mma(Type type, ValueRange a, ValueRange b, ValueRange sums);
  /// Likewise for twice the depth, where `a` holds the kept half of its rows.
  /// `selector` picks the lanes of each quad that supply `metadata`.
  Values sparseMma(Type type, ValueRange a, ValueRange b, ValueRange sums,
                   Value metadata, int64_t selector);

  /// `e` to the power of an `f32`, by the hardware's approximation.
  Value fastExp(Value exponent);

  /// An instruction that NVVM lacks, which changes the registers `updated` and
  /// keeps its place among those that touch memory. Its text counts its
  /// operands from `$0`: the results, `updated`, and then `inputs`.
  Values callAssembly(StringRef text, ValueRange updated, ValueRange inputs);
  /// Keeps LLVM from computing `values` later, or using them earlier, than
  /// here.
  Values pin(ValueRange values);
  /// Keeps ptxas from reusing the registers of some `i32`s before here.
  void keep(ValueRange values);
  /// `(bits & mask) | set` in one instruction, even if both are constants.
  Value maskAndSet(Value bits, Value mask, Value set);

  Value add(Value lhs, Value rhs);
  Value subtract(Value lhs, Value rhs);
  Value multiply(Value lhs, Value rhs);
  Value select(Value condition, Value ifTrue, Value ifFalse);
  Value both(Value lhs, Value rhs);
  Value negate(Value condition);
  Value int32(int64_t constant);

private:
  Value shuffleXor(Value value, int64_t laneMask);
  /// The registers of an operand, in the type that NVVM wants for `type`.
  Values asOperand(Type type, ValueRange registers);
  /// NVVM's ops reject the 8-bit floats that its intrinsics take.
  Values callFloat8Mma(StringRef instruction, ArrayRef<ValueRange> operands);
  Values unpackStruct(Value aggregate);
  Value createAssembly(Type type, StringRef text, StringRef constraints,
                       ValueRange operands, bool hasSideEffects);

  int64_t numThreads;
  Int thread;
  Pointer shared;
  Values extraArguments;
  bool isNarrowed = false;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_DEVICEBUILDER_H
