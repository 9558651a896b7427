//===- TrainingInterfaces.td - Interfaces for training -----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_TD
#define SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_TD

include "mlir/IR/OpBase.td"

def ASP_DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::mlir::asp";
  let description = [{
    An op that `--asp-append-backward` can differentiate. It may work on
    tensors or, in the payload of a `linalg.generic`, on scalars.
  }];
  let methods = [
    InterfaceMethod<[{
      Given the gradients of the op's results, adds to those of the values that
      it uses. It is called only if some result has a gradient and some of those
      values needs one. A failure must come with a diagnostic.
    }], "::llvm::LogicalResult", "buildGradients",
        (ins "::mlir::ImplicitLocOpBuilder &":$builder,
             "::mlir::asp::Gradients &":$gradients)>
  ];
}

def ASP_OptimizerOpInterface : OpInterface<"OptimizerOpInterface"> {
  let cppNamespace = "::mlir::asp";
  let description = [{
    An op that gives the next value of a parameter. `--asp-insert-masks` masks
    the results of any op with this interface.
  }];
  let methods = [
    InterfaceMethod<"The parameter before the step.",
        "::mlir::OpOperand &", "getParameterMutable">,
    InterfaceMethod<"The parameter's gradient.",
        "::mlir::OpOperand &", "getGradientMutable">,
    InterfaceMethod<"The parameter after the step.",
        "::mlir::Value", "getUpdatedParameter">,
    InterfaceMethod<[{
      The state after the step that has an element for each of the parameter's.
    }], "::mlir::ValueRange", "getUpdatedState", (ins), "",
        "return ::mlir::ValueRange();">
  ];
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_TRAININGINTERFACES_TD
