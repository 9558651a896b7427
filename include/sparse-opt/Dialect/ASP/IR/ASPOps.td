//===- ASPOps.td - Ops of the asp dialect ------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ASPOPS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_ASPOPS_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/IndexingMapOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/ASPAttrs.td"

def ASP_FloatTensor : RankedTensorOf<[AnyFloat]>;
def ASP_FloatVector : RankedTensorOf<[AnyFloat], [HasAnyRankOfPred<[1]>]>;
def ASP_FactorTensor : RankedTensorOf<[AnyFloat, I8]>;
def ASP_Mask : RankedTensorOf<[I1]>;

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

def ASP_ParamResource : Resource<"::mlir::asp::ParamResource">;

def ASP_ParamOp : ASP_Op<"param", [Symbol]> {
  let summary = "A named tensor that outlives a call";
  let description = [{
    Declares a weight, a mask or other state. The symbol is the name that the
    model's author knows, such as `fc.weight`; the mask of `W` is `W.asp_mask`.
    A `dense_resource` value stores each `i1` as a byte. The value of a frozen
    parameter may also be a weight encoding, such as `#asp.group_quantized`.

    `source_name` is the tensor's name in the imported file, where that differs.
    `layout` is present when the file stores the author's tensor permuted: its
    dimension `i` is the author's dimension `layout[i]`.

    Passes record their decisions here, and the layer report is read from them:
    the `pattern`, the `method` that chose it, the `kernel` that multiplies with
    the weight, whether that is a `sparse_kernel`, and otherwise the `reason`.
    `quantization` says how the weight's products are quantised, or why not.

    ```mlir
    asp.param @fc.weight : tensor<8x4xf32> = dense_resource<fc> : tensor<8x4xf32>
        {source_name = "onnx::MatMul_574", layout = array<i64: 1, 0>}
    asp.param mutable @step : tensor<i64> = dense<0> : tensor<i64>
    ```
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    TypeAttrOf<AnyStaticShapeTensor>:$type,
    ElementsAttr:$value,
    UnitAttr:$is_mutable,
    OptionalAttr<StrAttr>:$source_name,
    OptionalAttr<DenseI64ArrayAttr>:$layout,
    OptionalAttr<ASP_PatternAttr>:$pattern,
    OptionalAttr<StrAttr>:$method,
    OptionalAttr<StrAttr>:$kernel,
    UnitAttr:$sparse_kernel,
    OptionalAttr<StrAttr>:$reason,
    OptionalAttr<StrAttr>:$quantization
  );
  let builders = [OpBuilder<(ins "StringRef":$name, "ElementsAttr":$value)>];
  let assemblyFormat = [{
    (`mutable` $is_mutable^)? $sym_name `:` $type `=` $value attr-dict
  }];
  let extraClassDeclaration = [{
    RankedTensorType getTensorType() {
      return cast<RankedTensorType>(getType());
    }
    std::string getMaskName() { return (getSymName() + ".asp_mask").str(); }
  }];
  let hasVerifier = 1;
}

def ASP_ReadOp : ASP_Op<"read", [
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Reads a parameter";
  let description = [{
    The result is a snapshot: a later `asp.assign` does not change it.

    ```mlir
    %w = asp.read @fc.weight : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins
    Arg<FlatSymbolRefAttr, "", [MemRead<ASP_ParamResource>]>:$param);
  let results = (outs AnyStaticShapeTensor:$result);
  let builders = [OpBuilder<(ins "ParamOp":$param), [{
    build($_builder, $_state, param.getType(), param.getSymName());
  }]>];
  let assemblyFormat = "$param attr-dict `:` type($result)";
}

def ASP_AssignOp : ASP_Op<"assign", [
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Replaces the value of a mutable parameter";
  let description = [{
    ```mlir
    asp.assign @fc.weight = %updated : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins
    Arg<FlatSymbolRefAttr, "", [MemWrite<ASP_ParamResource>]>:$param,
    AnyStaticShapeTensor:$value);
  let assemblyFormat = "$param `=` $value attr-dict `:` type($value)";
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

def ASP_ElementwiseMulOp : ASP_Op<"elementwise_mul", [
    Pure, AllTypesMatch<["input", "result"]>,
    TypesMatchWith<"mask has the shape of the input", "input", "mask",
                   "::mlir::asp::getMaskType($_self)">]> {
  let summary = "Applies a mask to a tensor";
  let description = [{
    Gives the input where the mask is set and +0.0 elsewhere. It selects rather
    than multiplies, so a masked NaN, infinity or negative value becomes +0.0
    too.

    ```mlir
    %pruned = asp.elementwise_mul %w, %mask : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins ASP_FloatTensor:$input, ASP_Mask:$mask);
  let results = (outs ASP_FloatTensor:$result);
  let assemblyFormat = "$input `,` $mask attr-dict `:` type($input)";
  let hasFolder = 1;
}

//===----------------------------------------------------------------------===//
// Computations
//===----------------------------------------------------------------------===//

class ASP_ComputeOp<string mnemonic, list<Trait> traits = []>
    : ASP_Op<mnemonic, traits # [
        DestinationStyleOpInterface, AllTypesMatch<["init", "result"]>,
        InferTypeOpInterface,
        DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                                  ["reifyResultShapes"]>]> {
  let results = (outs AnyRankedTensor:$result);
  code commonClassDeclaration = [{
    // The generated inference miscounts operands that follow optional ones.
    static LogicalResult inferReturnTypes(
        MLIRContext *, std::optional<Location>, ValueRange operands,
        DictionaryAttr, OpaqueProperties, RegionRange,
        SmallVectorImpl<Type> &types) {
      if (operands.empty())
        return failure();
      types.push_back(operands.back().getType());
      return success();
    }
    MutableOperandRange getDpsInitsMutable() { return getInitMutable(); }
    ArrayRef<int64_t> getShape(OpOperand *operand) {
      return cast<ShapedType>(operand->get().getType()).getShape();
    }
  }];
  let extraClassDefinition = [{
    LogicalResult $cppClass::reifyResultShapes(
        OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
      shapes.push_back(tensor::getMixedSizes(builder, getLoc(), getInit()));
      return success();
    }
  }];
  let hasVerifier = 1;
}

def ASP_MaskedMatmulOp : ASP_ComputeOp<"masked_matmul", [
    AttrSizedOperandSegments, IndexingMapOpInterface, RecursiveMemoryEffects,
    RecursivelySpeculatable]> {
  let summary = "Multiplies activations by a weight under a mask";
  let description = [{
    A contraction of `input` with `weight`, like `linalg.contract`, followed by
    an elementwise epilogue:

    ```
    sum = Σ input * (mask ? weight : 0)
    result = epilogue(sum, extras...)
    ```

    `indexing_maps` has one projected permutation for each operand, in order.
    Loops that the result lacks are summed over. The mask has the weight's map.
    The map of an extra uses only loops of the result, and may index a dimension
    of size one with the constant 0. Sums are taken in `f32`, or in `f64` for
    `f64` operands. With no epilogue, the sum is rounded to the result's type.

    The input and the weight have one element type. It may be `f8E4M3FN`, or
    `i8`, which is signed and is summed exactly in `i32`. Scales, zero points and
    requantisation belong to the epilogue. An `i8` weight has no mask: a pruned
    entry is the code 0. `tf32` allows, but does not oblige, a kernel to round
    `f32` operands to 10 bits of mantissa.

    `pattern` promises which weights are non-zero once masked. An N:M pattern
    groups along the summed loop `group_dim`. A kernel may skip pruned positions,
    so a NaN activation there need not reach the result.

    A convolution is the exception to projected permutations: its input's map has
    windows of the form `stride * output + dilation * kernel`. Its padding is a
    `tensor.pad` before it, and its groups are a batch loop.

    `weight` may be any value: a product of two activations is the same op with
    the dense pattern. A back end records its plan in `schedule`.

    ```mlir
    %y = asp.masked_matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x4xf32>)
        mask(%m : tensor<8x4xi1>) extras(%bias : tensor<4xf32>)
        outs(%init : tensor<?x4xf32>)
        {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                          affine_map<(m, n, k) -> (k, n)>,
                          affine_map<(m, n, k) -> (k, n)>,
                          affine_map<(m, n, k) -> (n)>,
                          affine_map<(m, n, k) -> (m, n)>],
         pattern = #asp.pattern<2:4>, group_dim = 2}
        epilogue {
        ^bb0(%sum: f32, %b: f32):
          %0 = arith.addf %sum, %b : f32
          asp.yield %0 : f32
        }
    ```
  }];
  let arguments = (ins
    ASP_FactorTensor:$input,
    ASP_FactorTensor:$weight,
    Optional<ASP_Mask>:$mask,
    Variadic<AnyRankedTensor>:$extras,
    AnyRankedTensor:$init,
    AffineMapArrayAttr:$indexing_maps,
    DefaultValuedAttr<ASP_PatternAttr,
        "PatternAttr::getDense($_builder.getContext())">:$pattern,
    OptionalAttr<I64Attr>:$group_dim,
    OptionalAttr<AnyAttr>:$schedule,
    UnitAttr:$tf32
  );
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let builders = [
    // A dense product with no epilogue; `maps` are for the three operands.
    OpBuilder<(ins "Value":$input, "Value":$weight, "Value":$init,
                   "ArrayRef<AffineMap>":$maps)>
  ];
  let assemblyFormat = [{
    `ins` `(` $input `,` $weight `:` type($input) `,` type($weight) `)`
    (`mask` `(` $mask^ `:` type($mask) `)`)?
    (`extras` `(` $extras^ `:` type($extras) `)`)?
    `outs` `(` $init `:` type($init) `)` attr-dict (`epilogue` $epilogue^)?
  }];
  let extraClassDeclaration = commonClassDeclaration # [{
    AffineMap getInputMap() {
      return getMatchingIndexingMap(&getInputMutable());
    }
    AffineMap getWeightMap() {
      return getMatchingIndexingMap(&getWeightMutable());
    }
    AffineMap getResultMap() {
      return getMatchingIndexingMap(&getInitMutable());
    }
    /// The type in which products are summed.
    Type getAccumulatorType();
    /// Whether the operands are `i8` or `f8E4M3FN` codes.
    bool isQuantized();
    /// Sorts the loops by the operands that they index.
    MatmulLoops classifyLoops();
    /// Adds, replaces or, given null, removes the mask along with its map.
    void setMask(Value mask);
  }];
  let hasCanonicalizeMethod = 1;
}

def ASP_YieldOp : ASP_Op<"yield", [
    Pure, ReturnLike, Terminator, HasParent<"MaskedMatmulOp">]> {
  let summary = "Gives the result of an epilogue";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def ASP_NormOp : ASP_ComputeOp<"norm", [
    Pure, AttrSizedOperandSegments]> {
  let summary = "Normalises along the last dimension";
  let description = [{
    Layer normalisation or, with `rms`, root-mean-square normalisation. It is
    computed in at least `f32` and rounded to the result's type:

    ```
    centred = rms ? input : input - mean(input)
    result = centred / sqrt(mean(centred²) + epsilon) * scale + bias
    ```

    ```mlir
    %y = asp.norm ins(%x : tensor<?x8xf32>) scale(%g : tensor<8xf32>)
        bias(%b : tensor<8xf32>) outs(%init : tensor<?x8xf32>)
        {epsilon = 1.0e-5 : f32}
    ```
  }];
  let arguments = (ins
    ASP_FloatTensor:$input,
    Optional<ASP_FloatVector>:$scale,
    Optional<ASP_FloatVector>:$bias,
    ASP_FloatTensor:$init,
    F32Attr:$epsilon,
    UnitAttr:$rms
  );
  let assemblyFormat = [{
    (`rms` $rms^)? `ins` `(` $input `:` type($input) `)`
    (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    `outs` `(` $init `:` type($init) `)` attr-dict
  }];
  let extraClassDeclaration = commonClassDeclaration;
}

def ASP_AttentionOp : ASP_ComputeOp<"attention", [
    Pure, IndexingMapOpInterface]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    ```
    score[q, k] = scale * Σ_d query[q, d] * key[k, d] + bias[q, k]
    result[q, e] = Σ_k softmax_k(score)[q, k] * value[k, e]
    ```

    Sums and the softmax are computed in at least `f32`. `tf32` means what it
    does for `asp.masked_matmul`.

    The last four loops of `indexing_maps` are `q`, `k`, `d` and `e`. Any before
    them are batch loops, such as the head: the result has them all, and other
    operands may broadcast along them. There is one projected permutation for
    each operand, in order. The bias may also broadcast along `q` and `k`, and
    index a dimension of size one with the constant 0.

    ```mlir
    %y = asp.attention
        ins(%q, %k, %v : tensor<?x2x8xf32>, tensor<?x2x8xf32>, tensor<?x2x8xf32>)
        bias(%padding : tensor<?xf32>) outs(%init : tensor<?x2x8xf32>)
        {indexing_maps = [affine_map<(h, q, k, d, e) -> (q, h, d)>,
                          affine_map<(h, q, k, d, e) -> (k, h, d)>,
                          affine_map<(h, q, k, d, e) -> (k, h, e)>,
                          affine_map<(h, q, k, d, e) -> (k)>,
                          affine_map<(h, q, k, d, e) -> (q, h, e)>],
         scale = 0.35355 : f32}
    ```
  }];
  let arguments = (ins
    ASP_FloatTensor:$query,
    ASP_FloatTensor:$key,
    ASP_FloatTensor:$value,
    Optional<ASP_FloatTensor>:$bias,
    ASP_FloatTensor:$init,
    AffineMapArrayAttr:$indexing_maps,
    F32Attr:$scale,
    UnitAttr:$tf32
  );
  let assemblyFormat = [{
    `ins` `(` $query `,` $key `,` $value `:` type($query) `,` type($key) `,`
    type($value) `)` (`bias` `(` $bias^ `:` type($bias) `)`)?
    `outs` `(` $init `:` type($init) `)` attr-dict
  }];
  let extraClassDeclaration = commonClassDeclaration # [{
    unsigned getNumBatchLoops() {
      return getIndexingMapsArray().front().getNumDims() - 4;
    }
    unsigned getQueryLoop() { return getNumBatchLoops(); }
    unsigned getKeyLoop() { return getNumBatchLoops() + 1; }
    unsigned getDepthLoop() { return getNumBatchLoops() + 2; }
    unsigned getValueDepthLoop() { return getNumBatchLoops() + 3; }
  }];
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_ASPOPS_TD
