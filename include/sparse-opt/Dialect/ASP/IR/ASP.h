//===- ASP.h - The asp dialect ----------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ASP_H
#define SPARSE_OPT_DIALECT_ASP_IR_ASP_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/IndexingMapOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "sparse-opt/Dialect/ASP/IR/ASPDialect.h.inc"
#include "sparse-opt/Dialect/ASP/IR/ASPEncodings.h.inc"
#include "sparse-opt/Dialect/ASP/IR/ASPEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "sparse-opt/Dialect/ASP/IR/ASPAttrs.h.inc"

namespace mlir::asp {

/// The storage of all parameters, as a resource for side effects.
struct ParamResource : SideEffects::Resource::Base<ParamResource> {
  StringRef getName() final { return "asp.param"; }
};

/// The loops of a product by role, each list in ascending order.
struct MatmulLoops {
  /// In the input, the weight and the result.
  SmallVector<unsigned> batch;
  /// In the input and the result.
  SmallVector<unsigned> tokens;
  /// In the weight and the result.
  SmallVector<unsigned> features;
  /// In the input and the weight.
  SmallVector<unsigned> reduction;
};

/// The type of a mask for a tensor of type `type`.
RankedTensorType getMaskType(Type type);

} // namespace mlir::asp

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/ASPOps.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_ASP_H
