//===- CodeBuilder.h - Shorthand for generating loop nests ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Generators spend most of their lines on index arithmetic, loops and memory
// accesses. These wrappers let them read like the code that they produce.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_CODEBUILDER_H
#define SPARSE_OPT_CODEGEN_COMMON_CODEBUILDER_H

#include "mlir/IR/Builders.h"

namespace mlir::asp {

class CodeBuilder;

/// An integer in the generated code, of type `index` or `iN`, that is never
/// negative where it is divided or compared. Operators emit `arith` ops at the
/// builder's insertion point, and fold constants.
class Int {
public:
  Int() = default;
  Int(CodeBuilder &builder, Value value) : builder(&builder), value(value) {}

  operator Value() const { return value; }
  std::optional<int64_t> getConstant() const;
  /// A constant of this integer's type.
  Int constant(int64_t constant) const;
  /// Converts to another integer type or to `index`.
  Int cast(Type type) const;

#define ASP_INT_OPERATION(RESULT, NAME)                                        \
  RESULT NAME(Int other) const;                                                \
  RESULT NAME(int64_t other) const { return NAME(constant(other)); }
  ASP_INT_OPERATION(Int, operator+)
  ASP_INT_OPERATION(Int, operator-)
  ASP_INT_OPERATION(Int, operator*)
  ASP_INT_OPERATION(Int, operator/)
  ASP_INT_OPERATION(Int, operator%)
  ASP_INT_OPERATION(Int, operator^)
  ASP_INT_OPERATION(Int, ceilDiv)
  ASP_INT_OPERATION(Int, min)
  ASP_INT_OPERATION(Int, max)
  ASP_INT_OPERATION(Value, operator<)
  ASP_INT_OPERATION(Value, equals)
#undef ASP_INT_OPERATION

private:
  CodeBuilder *builder = nullptr;
  Value value;
};

/// A typed address in the generated code. `i1` elements take a byte each.
class Pointer {
public:
  Pointer() = default;
  Pointer(CodeBuilder &builder, Value address, Type elementType)
      : builder(&builder), address(address), elementType(elementType) {}

  Value getAddress() const { return address; }
  Type getElementType() const { return elementType; }
  /// The same address, holding elements of another type.
  Pointer as(Type type) const { return {*builder, address, type}; }

  /// Advances by a number of elements.
  Pointer operator+(Int offset) const;
  Pointer operator+(int64_t offset) const;

  Value load() const;
  /// Loads `lanes` neighbouring elements; lanes outside `mask` give zero.
  /// `alignment` is in bytes, and defaults to that of one element.
  Value load(int64_t lanes, Value mask = {}, unsigned alignment = 0) const;
  /// Loads the elements at a vector of `index` offsets.
  Value gather(Value offsets, Value mask = {}) const;
  /// Stores a scalar, or a vector to neighbouring elements.
  void store(Value value, Value mask = {}, unsigned alignment = 0) const;
  /// Stores a vector to the elements at a vector of `index` offsets.
  void scatter(Value value, Value offsets, Value mask = {}) const;

private:
  CodeBuilder *builder = nullptr;
  Value address;
  Type elementType;
};

using Values = SmallVector<Value>;

/// A builder with structured control flow and a few common idioms.
class CodeBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Int index(int64_t constant);
  Int wrap(Value integer) { return {*this, integer}; }
  Int product(ArrayRef<Int> factors);
  /// Splits `linear` into coordinates in a row-major space of the given sizes.
  SmallVector<Int> delinearize(Int linear, ArrayRef<Int> sizes);

  /// A floating-point constant, splat if `type` is a vector.
  Value floatConstant(Type type, double constant);
  /// Rounds or extends a floating-point scalar or vector.
  Value castFloat(Value value, Type elementType);
  /// Broadcasts a scalar, and returns a vector as it is.
  Value splat(Value value, int64_t lanes);
  /// The vector of `index` whose lane `i` is `i * stride`.
  Value laneOffsets(int64_t lanes, Int stride);
  /// The mask of the first `count` lanes.
  Value laneMask(int64_t lanes, Int count);

  void loop(Int begin, Int end, int64_t step, function_ref<void(Int)> body);
  /// A loop that carries values from one iteration to the next.
  Values loop(Int begin, Int end, int64_t step, ValueRange initial,
              function_ref<Values(Int, ValueRange)> body);
  void when(Value condition, function_ref<void()> body);

  /// Reserves aligned stack memory for the whole of the enclosing function.
  Pointer allocate(Type elementType, int64_t count);
};

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_CODEBUILDER_H
