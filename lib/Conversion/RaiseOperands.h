//===- RaiseOperands.h - Recognisers of what products read ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CONVERSION_RAISEOPERANDS_H
#define SPARSE_OPT_LIB_CONVERSION_RAISEOPERANDS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::asp {

/// On a parameter that was an `ml_program.global`: the visibility that it had.
constexpr StringLiteral kGlobalAttr = "asp.global";

/// Turns each `ml_program.global` that has a value, and is only loaded and
/// stored, into a parameter.
void raiseGlobals(RewriterBase &rewriter, ModuleOp module);

/// Turns the constants that weights come from into parameters. Constants that
/// share a resource share the parameter, so that tied weights stay tied.
void promoteConstants(RewriterBase &rewriter, ModuleOp module);

/// Whether `tensor` comes from a parameter or a constant.
bool isStored(Value tensor);

/// What a `sparse_tensor` encoding with a structured level promises.
struct Structure {
  static std::optional<Structure> get(Type type);

  PatternAttr pattern;
  /// The dimension that the groups run along.
  unsigned dimension;
};

/// The elements of `tensor`, which has a `sparse_tensor` encoding, without it.
Value dropEncoding(ImplicitLocOpBuilder &builder, Value tensor);

/// If a stored one of the two factors of a product is dequantised by plain
/// arithmetic, makes both come from our quantisation ops, as far as they can.
void raiseQuantizers(RewriterBase &rewriter, Value &lhs, Value &rhs,
                     SymbolTableCollection &symbols);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CONVERSION_RAISEOPERANDS_H
