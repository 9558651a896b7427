//===- Bytecode.h - Versions and encodings in bytecode ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_IR_BYTECODE_H
#define SPARSE_OPT_LIB_DIALECT_ASP_IR_BYTECODE_H

#include "mlir/Bytecode/BytecodeImplementation.h"

namespace mlir::asp {

/// Other attributes are stored as text. That would cut an encoding off from the
/// resources of its components, which the reader declares on its own.
struct ASPBytecodeInterface : BytecodeDialectInterface {
  explicit ASPBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  Attribute readAttribute(DialectBytecodeReader &reader) const override;
  LogicalResult writeAttribute(Attribute attribute,
                               DialectBytecodeWriter &writer) const override;

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override;
  void writeVersion(DialectBytecodeWriter &writer) const override;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_IR_BYTECODE_H
