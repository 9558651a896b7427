//===- QuantizationOps.td - Ops that quantise --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_TD

include "mlir/IR/BuiltinAttributes.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/ASPBase.td"

def ASP_RealTensor : RankedTensorOf<[F16, BF16, F32, F64]>;
def ASP_CodeTensor : RankedTensorOf<[I8, I16, I32, F8E4M3FN]>;

class ASP_QuantizationOp<string mnemonic, Type inputType, Type resultType>
    : ASP_Op<mnemonic, [
        Pure, DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                                        ["reifyResultShapes"]>]> {
  dag commonArguments = (ins
    inputType:$input,
    ASP_RealTensor:$scale,
    Optional<ASP_CodeTensor>:$zero_point,
    TypeAttr:$code_type,
    OptionalAttr<Builtin_AffineMapAttr>:$map,
    UnitAttr:$narrow);
  let results = (outs resultType:$result);
  let assemblyFormat = [{
    $input `as` $code_type `scale` `(` $scale `:` type($scale) `)`
    (`zero_point` `(` $zero_point^ `:` type($zero_point) `)`)?
    attr-dict `:` type($input) `->` type($result)
  }];
  let builders = [OpBuilder<(ins "Value":$input, "const Grid &":$grid)>];
  let extraClassDeclaration = "Grid getGrid();";
  let extraClassDefinition = [{
    Grid $cppClass::getGrid() {
      AffineMap perTensor =
          AffineMap::get(getType().getRank(), /*symbolCount=*/0, getContext());
      return {getCodeType(), getScale(), getZeroPoint(),
              getMap() ? getMap()->getValue() : perTensor, getNarrow()};
    }
    LogicalResult $cppClass::reifyResultShapes(
        OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
      shapes.push_back(tensor::getMixedSizes(builder, getLoc(), getInput()));
      return success();
    }
  }];
  let hasVerifier = 1;
}

def ASP_QuantizeOp
    : ASP_QuantizationOp<"quantize", ASP_RealTensor, ASP_CodeTensor> {
  let summary = "Rounds real numbers to codes";
  let description = [{
    The arithmetic of ONNX, in at least `f32`: a scale is the step between
    codes, ties go to even before the zero point is added, and results saturate.

    ```
    result = clamp(roundeven(input / scale) + zero_point)
    ```

    `code_type` is a signed (`i4`) or unsigned (`ui4`) integer of 2 to 8 or 16
    bits, or `f8E4M3FN`. Tensors hold codes in signless integers of whole bytes,
    so only `code_type` says how to read them. `narrow` leaves out the lowest
    code. A NaN gives the lowest integer code, and stays a NaN in `f8E4M3FN`.

    `map` takes an element's indices to those of its scale and zero point. Each
    result is a dimension, or a dimension divided by a block size. Without it
    there is one scale for the tensor.

    ```mlir
    %0 = asp.quantize %x as ui8 scale(%s : tensor<f32>)
        zero_point(%z : tensor<i8>) : tensor<?x8xf32> -> tensor<?x8xi8>
    %1 = asp.quantize %w as i4 scale(%t : tensor<2x8xf32>)
        {map = affine_map<(k, n) -> (k floordiv 32, n)>}
        : tensor<64x8xf32> -> tensor<64x8xi8>
    ```
  }];
  let arguments = commonArguments;
}

def ASP_DequantizeOp
    : ASP_QuantizationOp<"dequantize", ASP_CodeTensor, ASP_RealTensor> {
  let summary = "Gives the real numbers that codes stand for";
  let description = [{
    ```
    result = (input - zero_point) * scale
    ```

    The operands and attributes are those of `asp.quantize`, and `code_type` may
    also be `i32`. `--asp-fold-qdq` sets `reason` on the ops that it leaves.

    ```mlir
    %w = asp.dequantize %q as i8 scale(%s : tensor<8xf32>)
        {map = affine_map<(k, n) -> (n)>} : tensor<4x8xi8> -> tensor<4x8xf32>
    ```
  }];
  let arguments = !con(commonArguments, (ins OptionalAttr<StrAttr>:$reason));
}

def ASP_FakeQuantOp
    : ASP_QuantizationOp<"fake_quant", ASP_RealTensor, ASP_RealTensor> {
  let summary = "Quantises and dequantises, for training";
  let description = [{
    Gives what `asp.dequantize` makes of `asp.quantize`. The gradient passes
    straight through to each input that was not clipped. The scale gets none.

    `stored_scale` names the parameter in which training keeps the latest scale,
    which is the scale once the model is frozen.

    ```mlir
    %y = asp.fake_quant %x as i8 scale(%s : tensor<f32>)
        : tensor<?x8xf32> -> tensor<?x8xf32>
    ```
  }];
  let arguments = !con(commonArguments,
                       (ins OptionalAttr<FlatSymbolRefAttr>:$stored_scale));
}

def ASP_ObserveOp : ASP_Op<"observe", [
    Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Asks for statistics of a tensor";
  let description = [{
    Gives its input unchanged. Passes never run the model: one marks a tensor
    with this op, the driver runs calibration data and attaches `statistics`,
    and another pass uses them. Channels run along `axis`.

    | Statistic | Holds |
    |---|---|
    | `max` | The largest magnitude in each channel |
    | `mean` | The mean magnitude in each channel |
    | `histogram` | Counts of magnitudes, in equal bins from zero to `limit` |

    ```mlir
    %y = asp.observe %x {axis = 1, statistics = {
        max = array<f32: 9.0, 2.0>, mean = array<f32: 3.0, 0.5>}}
        : tensor<?x2xf32>
    ```
  }];
  let arguments = (ins
    ASP_RealTensor:$input,
    I64Attr:$axis,
    OptionalAttr<DictionaryAttr>:$statistics);
  let results = (outs ASP_RealTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_TD
