//===- Host.td - A dialect with an optimizer ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DOCS_EXAMPLES_HOST_COMPILER_HOST_TD
#define SPARSE_OPT_DOCS_EXAMPLES_HOST_COMPILER_HOST_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.td"

def Host_Dialect : Dialect {
  let name = "host";
  let cppNamespace = "::host";
}

def Host_SignumOp : Op<Host_Dialect, "signum", [
    Pure, SameOperandsAndResultType, ASP_OptimizerOpInterface]> {
  let summary = "Steps against the sign of a running sum of gradients";
  let description = [{
    ```
    next_sum = sum + gradient
    next_parameter = parameter - copysign(rate, next_sum)
    ```
  }];
  let arguments = (ins
    StaticShapeTensorOf<[F32]>:$parameter,
    StaticShapeTensorOf<[F32]>:$gradient,
    StaticShapeTensorOf<[F32]>:$sum,
    F32Attr:$rate);
  let results = (outs
    StaticShapeTensorOf<[F32]>:$next_parameter,
    StaticShapeTensorOf<[F32]>:$next_sum);
  let assemblyFormat = "operands attr-dict `:` type($parameter)";

  // ODS generates the interface's other two methods from the operands' names.
  let extraClassDeclaration = [{
    ::mlir::Value getUpdatedParameter() { return getNextParameter(); }
    ::mlir::ValueRange getUpdatedState() { return getResults().drop_front(); }
  }];
}

#endif // SPARSE_OPT_DOCS_EXAMPLES_HOST_COMPILER_HOST_TD
