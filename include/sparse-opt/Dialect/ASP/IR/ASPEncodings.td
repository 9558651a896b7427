//===- ASPEncodings.td - The interface of weight encodings -*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ASPENCODINGS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_ASPENCODINGS_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"

def ASP_WeightEncodingInterface : AttrInterface<"WeightEncodingAttr"> {
  let cppNamespace = "::mlir::asp";
  let description = [{
    An `ElementsAttr` that holds a frozen `asp.param` in a compressed form. The
    parameter keeps its shape and its floating-point type, and means its decoded
    values. So every op and pass is right without knowing the encoding, and a
    back end that does know it can pack the components instead.
  }];
  let methods = [
    InterfaceMethod<"The tensors that hold the weight.",
                    "::llvm::SmallVector<::mlir::ElementsAttr>",
                    "getComponents">,
    InterfaceMethod<[{
      Checks the contents of the components, whose sizes are already checked.
      Resources are not yet loaded when the attribute itself is verified.
    }], "::llvm::LogicalResult", "verifyComponents",
        (ins "::llvm::function_ref<::mlir::InFlightDiagnostic()>":$emitError)>,
    InterfaceMethod<[{
      The reference decoding: all values in row-major order, before they are
      rounded to the element type.
    }], "std::vector<float>", "decode">,
    InterfaceMethod<"The same components, decoded to another type.",
                    "::mlir::ElementsAttr", "withElementType",
                    (ins "::mlir::FloatType":$elementType)>,
    InterfaceMethod<"A few words for the layer report.", "std::string",
                    "describe">
  ];
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_ASPENCODINGS_TD
