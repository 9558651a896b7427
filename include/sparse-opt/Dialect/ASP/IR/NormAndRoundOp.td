//===- NormAndRoundOp.td - A norm with two results ---------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_TD
#define SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/ASPBase.td"

def ASP_NormAndRoundOp : ASP_Op<"norm_and_round", [
    Pure, AttrSizedOperandSegments, DestinationStyleOpInterface,
    AllTypesMatch<["init", "result"]>,
    AllTypesMatch<["rounded_init", "rounded"]>,
    AllShapesMatch<["input", "result", "rounded"]>]> {
  let summary = "Normalises, and also gives the result in a narrower type";
  let description = [{
    `result` is that of an `asp.norm` with these operands, and `rounded` is
    `result` rounded to 16 bits. A transformer needs both: the first for its
    residual connection, and the second for its next products. The GPU back end
    forms this op to compute them in one kernel.

    ```mlir
    %y, %h = asp.norm_and_round ins(%x : tensor<?x8xf32>)
        outs(%a, %b : tensor<?x8xf32>, tensor<?x8xf16>) {epsilon = 1.0e-5 : f32}
    ```
  }];
  let arguments = (ins
    Non0RankedTensorOf<[AnyFloat]>:$input,
    Optional<TensorRankOf<[AnyFloat], [1]>>:$scale,
    Optional<TensorRankOf<[AnyFloat], [1]>>:$bias,
    RankedTensorOf<[F32]>:$init,
    RankedTensorOf<[F16, BF16]>:$rounded_init,
    F32Attr:$epsilon,
    UnitAttr:$rms);
  let results = (outs RankedTensorOf<[F32]>:$result,
                      RankedTensorOf<[F16, BF16]>:$rounded);
  let assemblyFormat = [{
    (`rms` $rms^)? `ins` `(` $input `:` type($input) `)`
    (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    `outs` `(` $init `,` $rounded_init `:` type($init) `,` type($rounded_init) `)`
    attr-dict
  }];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() {
      return {*this, getInitMutable().getOperandNumber(), 2};
    }
  }];
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_NORMANDROUNDOP_TD
