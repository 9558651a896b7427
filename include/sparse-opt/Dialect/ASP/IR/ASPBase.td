//===- ASPBase.td - The asp dialect ------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ASPBASE_TD
#define SPARSE_OPT_DIALECT_ASP_IR_ASPBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def ASP_Dialect : Dialect {
  let name = "asp";
  let cppNamespace = "::mlir::asp";
  let summary = "Automatic sparsity: parameters, masks and products with them";
  let description = [{
    The `asp` dialect holds what the upstream dialects lack for making a network
    sparse. Ordinary mathematics stays in `linalg` and `tensor`, so the passes
    work inside any compiler that uses those.

    The ops that compute are in destination-passing style: `outs` gives the
    result's shape and element type, and its contents are never read.
    `--convert-asp-to-linalg` rewrites every op into upstream dialects, and that
    lowering is the op's definition.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
  let discardableAttrs = (ins
    // On an entry point's arguments and results: the tensor's name.
    "::mlir::StringAttr":$name,
    // On an entry point's arguments: a name for each dynamic dimension, in
    // order. Dimensions with the same name have the same size.
    "::mlir::ArrayAttr":$dims
  );
  let extraClassDeclaration = [{
    void registerAttributes();
    void registerQuantizationOps();
  }];
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
}

class ASP_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<ASP_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

class ASP_Op<string mnemonic, list<Trait> traits = []>
    : Op<ASP_Dialect, mnemonic, traits>;

#endif // SPARSE_OPT_DIALECT_ASP_IR_ASPBASE_TD
