//===- ScalarBuilder.h - Arithmetic on ONNX elements ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_SCALARBUILDER_H
#define SPARSE_OPT_LIB_TARGET_ONNX_SCALARBUILDER_H

#include "mlir/IR/Builders.h"

namespace mlir::asp {

/// Whether only quantisers and casts handle elements of this type: integers of
/// 2 or 4 bits, and floats of 4 or 8. Each takes a byte in the IR, which is an
/// `i8` for all but `f8E4M3FN`.
bool isNarrowCode(Type elementType);

/// The importer's element types tell unsigned integers from signed ones, which
/// are signless. Returns the type that such an element has in the IR.
Type getSignless(Type elementType);

/// Whether `elementType` orders as unsigned, as booleans do too.
bool isUnsigned(Type elementType);

/// `f32` for a narrower float, and otherwise the type itself.
Type getAccumulatorType(Type elementType);

enum class Comparison { Equal, Less, LessOrEqual, Greater, GreaterOrEqual };

/// What a narrow float makes of a value that it cannot hold.
struct Narrowing {
  enum Direction { Up, Down, Nearest };

  bool saturates = true;
  /// For `f8E8M0FNU`. The others round to nearest, ties to even.
  Direction direction = Up;
};

/// Builds the payloads of `linalg.generic` ops, choosing between the integer
/// and floating-point form of each op. It folds as it goes, so the same code
/// evaluates a payload on constants.
class ScalarBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value constant(TypedAttr value);
  /// A constant of the same type as `like`.
  Value constant(Value like, double value);

  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  /// For floats only.
  Value div(Value lhs, Value rhs);
  Value select(Value condition, Value onTrue, Value onFalse);

  /// These take the element type for its signedness. NaNs propagate.
  Value min(Value lhs, Value rhs, Type elementType);
  Value max(Value lhs, Value rhs, Type elementType);
  Value compare(Comparison comparison, Value lhs, Value rhs, Type elementType);

  /// Converts as ONNX's Cast does. Either type may also be `index`.
  Value convert(Value value, Type from, Type to, Narrowing narrowing = {});

  /// Reports `message` at run time unless `condition` holds. Kernels carry on
  /// after a failed check, so what follows must be harmless regardless.
  void check(Value condition, const Twine &message);
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_SCALARBUILDER_H
