//===- StripDecoder.h - Multiplies by packed strips -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_STRIPDECODER_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_STRIPDECODER_H

#include "Instructions.h"

namespace mlir::asp::cpu {

struct RoundedVector {
  Value codes, scale;
};

/// Rounds floats to integers of at most 16 bits, with one `f32` scale. That is
/// finite only if all of them are.
RoundedVector roundToIntegers(CodeBuilder &b, Value activations,
                              IntegerType codeType);

/// The part of a strip kernel that depends on the type of the weights. It lays
/// activations out in blocks, and applies one record of weights to them.
///
/// The blocks of all tokens at one place in the reduction are neighbours.
class StripDecoder {
public:
  /// Unless `isExact`, 4-bit weights meet activations that are rounded to
  /// bytes.
  static std::unique_ptr<StripDecoder>
  create(CodeBuilder &builder, CPUStripsAttr schedule,
         const sparse_opt::StripLayout &layout, bool isExact);

  StripDecoder(CodeBuilder &builder, CPUStripsAttr schedule,
               const sparse_opt::StripLayout &layout)
      : b(builder),
        unit(builder, {schedule.getInstructions(), schedule.getLanes()}),
        product(getByteProduct(schedule.getInstructions())),
        maxTokens(schedule.getTokens()), layout(layout) {}
  virtual ~StripDecoder() = default;

  /// The columns in a block, which divide those in a record.
  virtual int64_t getBlockDepth() const { return layout.getRunDepth(); }
  /// The size of one token's block.
  virtual int64_t getBlockBytes() const = 0;
  /// From one block of a token to its next.
  int64_t getBlockStride() const { return getBlockBytes() * maxTokens; }

  /// Stores a vector of one token's activations as a block.
  virtual void prepare(Pointer block, Value activations) const = 0;

  /// Adds to `sums`, which has a vector for each token, the products of a
  /// record with the activations that start at `blocks`.
  virtual Values multiply(Pointer record, Pointer blocks,
                          ValueRange sums) const = 0;

protected:
  /// One of a few steps that are emitted together.
  struct Step {
    /// The first of those steps in its run, and this one's distance from it.
    Int first;
    int64_t offset;
    /// In a sparse run: a register with this step's positions in the lowest
    /// bits of each lane or byte.
    Value positions;
  };

  /// Has `apply` update `sums` for each step of `run`, in a loop that takes
  /// `unroll` steps at a time.
  Values forEachStep(
      Pointer run, int64_t unroll, ValueRange sums,
      function_ref<void(const Step &, MutableArrayRef<Value>)> apply) const;

  /// The column, among its step's eight, of each kept integer weight.
  Value getColumns(const Step &step) const;
  /// The byte for each weight of a step, from a token's bytes for its run.
  Value loadBytes(Pointer bytes, const Step &step, Value columns) const;

  CodeBuilder &b;
  VectorUnit unit;
  sparse_opt::ByteProduct product;
  int64_t maxTokens;
  sparse_opt::StripLayout layout;
};

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_STRIPDECODER_H
