//===- Instructions.h - What instruction sets differ in ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Kernels with a feature in each lane need two things that LLVM cannot find in
// portable code: a shuffle by indices that are data, and a dot product of
// bytes. Everything that depends on the instruction set is here.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_INSTRUCTIONS_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_INSTRUCTIONS_H

#include "sparse-opt/Codegen/Common/CodeBuilder.h"
#include "sparse-opt/Compression/StripPacking.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp::cpu {

/// The vector registers and instructions that kernels are made for.
struct VectorTarget {
  InstructionSet instructions;
  /// The 32-bit lanes of a register.
  int64_t lanes;

  /// Resolves a pass's options, or reports that they are invalid.
  static FailureOr<VectorTarget> get(Location loc, unsigned lanes,
                                     StringRef instructions);

  /// Whether a processor with these instructions also has `other`'s.
  bool includes(InstructionSet other) const;
};

/// How products of arbitrary signed bytes are made exact.
sparse_opt::ByteProduct getByteProduct(InstructionSet instructions);

/// Emits operations on whole registers.
class VectorUnit {
public:
  VectorUnit(CodeBuilder &builder, VectorTarget target)
      : b(builder), instructions(target.instructions), lanes(target.lanes) {}

  /// The type of a register full of `elementType`.
  VectorType getType(Type elementType) const;
  /// A register of integers that repeats `pattern`.
  Value constant(Type elementType, ArrayRef<int64_t> pattern) const;
  Value bitcast(Value vector, Type elementType) const;

  /// A register that repeats the `count` elements at `address`.
  Value repeat(Pointer address, int64_t count) const;
  /// Element `i` is `table[indices[i]]`, for a table of 8 or 16 bytes.
  Value pickBytes(Pointer table, int64_t size, Value indices) const;
  /// Lane `i` is `table[indices[i] % 4]`.
  Value pickFloats(Pointer table, Value indices) const;

  /// Adds to each `i32` of `sums` the four products of the bytes in its lane.
  /// `rhs` is signed, and `lhs` is unsigned unless `getByteProduct` is
  /// `Signed`. With `Magnitudes`, the sum of two products must fit in 16 bits.
  Value dot(Value sums, Value lhs, Value rhs) const;

  /// The same in a cheaper form, with sums that may wrap around at 16 bits.
  /// `widen` makes `i32` sums of them, or of their differences.
  VectorType getShortSumsType() const;
  Value dotShort(Value sums, Value lhs, Value rhs) const;
  Value widen(Value sums) const;

  /// Adds to each `i32` of `sums` the two products of the `i16`s in its lane.
  Value dotHalves(Value sums, Value lhs, Value rhs) const;

private:
  bool isX86() const;
  /// Whether dot products go through 16-bit sums of pairs.
  bool sumsPairs() const;
  Value call(const Twine &intrinsic, Type elementType,
             ValueRange operands) const;
  Value pickBySelecting(Pointer table, int64_t size, Value indices) const;
  Value dotByWidening(Value sums, Value lhs, Value rhs) const;
  Value multiplyPairs(Value lhs, Value rhs) const;

  CodeBuilder &b;
  InstructionSet instructions;
  int64_t lanes;
};

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_INSTRUCTIONS_H
