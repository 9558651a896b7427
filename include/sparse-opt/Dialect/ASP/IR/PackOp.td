//===- PackOp.td - Packing at run time ---------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_PACKOP_TD
#define SPARSE_OPT_DIALECT_ASP_IR_PACKOP_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/ASPAttrs.td"

def ASP_PackOp : ASP_Op<"pack", [
    Pure, DestinationStyleOpInterface, AllTypesMatch<["init", "result"]>,
    AllShapesMatch<["weight", "result"]>]> {
  let summary = "Lays out a weight that changes, under a mask that does not";
  let description = [{
    Gives the bytes that `weight` would be packed into, were it frozen, for a
    product with this `schedule` and `pattern` that sums over the weight's
    dimension `reduction_dim`.

    Only the values move at run time. All that follows from the mask is in
    `indices`, which the back end computes once. It has a row for each record of
    the result: where each value comes from, then the record's other bytes.

    ```mlir
    %p = asp.pack %w indices(%table : tensor<2x14xi16>)
        outs(%init : tensor<8x4xf32, #asp.packed<bytes = 88>>)
        {pattern = #asp.pattern<2:4>, reduction_dim = 0, schedule =
         #asp.cpu_schedule<lanes = 8, vectors = 6, depth = 8, sparse = true>}
        : tensor<8x4xf32>
    ```
  }];
  defvar Matrix = RankedTensorOf<[AnyFloat],
                                 [HasAnyRankOfPred<[2]>, HasStaticShapePred]>;
  let arguments = (ins
    Matrix:$weight,
    TensorRankOf<[I16], [2]>:$indices,
    Matrix:$init,
    ASP_PatternAttr:$pattern,
    ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1>]>:$reduction_dim,
    ASP_CPUScheduleAttr:$schedule);
  let results = (outs Matrix:$result);
  let assemblyFormat = [{
    $weight `indices` `(` $indices `:` type($indices) `)`
    `outs` `(` $init `:` type($init) `)` attr-dict `:` type($weight)
  }];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getInitMutable(); }
  }];
  let hasVerifier = 1;
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_PACKOP_TD
