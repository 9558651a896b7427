//===- Program.h - What a compiled module offers and needs ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_PROGRAM_H
#define SPARSE_OPT_CODEGEN_COMMON_PROGRAM_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::asp {

/// An input or output of an entry point.
struct Port {
  std::string name;
  /// Its element type is unsigned if the port is marked `asp.unsigned`.
  RankedTensorType type;
  /// For an input: the position in `symbols` of each dynamic dimension.
  SmallVector<unsigned> symbols;
};

struct Signature {
  std::string name;
  /// The names of the dynamic dimensions, in the order of `abi::Call::symbols`.
  SmallVector<std::string> symbols;
  SmallVector<Port> inputs, outputs;
};

/// The public functions with a body. Lowering replaces them.
SmallVector<func::FuncOp> getEntryPoints(ModuleOp module);

/// Describes an entry point. Ports and dimensions without a name get one.
FailureOr<Signature> getSignature(func::FuncOp entryPoint);

/// After lowering: the parameters in the order of `abi::Call::parameters`.
SmallVector<ParamOp> getParameterTable(ModuleOp module);
void setParameterTable(ModuleOp module, ArrayRef<Attribute> symbols);

/// After lowering: the messages of the checks that the code makes.
SmallVector<StringRef> getChecks(ModuleOp module);
/// Returns the code with which generated code reports `message`.
int32_t addCheck(ModuleOp module, StringAttr message);

/// Likewise for many messages, in one step.
SmallVector<int32_t> addChecks(ModuleOp module, ArrayRef<StringAttr> messages);

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_PROGRAM_H
