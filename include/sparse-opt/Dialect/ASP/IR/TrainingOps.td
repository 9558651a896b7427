//===- TrainingOps.td - Ops for training -------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/IndexingMapOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "sparse-opt/Dialect/ASP/IR/ASPAttrs.td"
include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.td"

class ASP_ScalarTensor<Type element, string builder>
    : TensorRankOf<[element], [0]>,
      BuildableType<"::mlir::RankedTensorType::get({}, " # builder # ")">;
def ASP_ScalarF32 : ASP_ScalarTensor<F32, "$_builder.getF32Type()">;
def ASP_ScalarI64 : ASP_ScalarTensor<I64, "$_builder.getI64Type()">;
def ASP_StaticFloatTensor : StaticShapeTensorOf<[AnyFloat]>;

//===----------------------------------------------------------------------===//
// Optimizers
//===----------------------------------------------------------------------===//

class ASP_OptimizerOp<string mnemonic, list<string> tensors>
    : ASP_Op<mnemonic, [
        Pure,
        AllTypesMatch<["parameter", "gradient", "updated_parameter"] # tensors>,
        ASP_OptimizerOpInterface]> {
  dag commonArguments = (ins
    ASP_ScalarF32:$learning_rate,
    Optional<ASP_ScalarF32>:$gradient_scale,
    DefaultValuedAttr<F64Attr, "0.0">:$weight_decay,
    OptionalAttr<F64Attr>:$clip_value);
  string commonFormat = [{
    `rate` `(` $learning_rate `)` (`scale` `(` $gradient_scale^ `)`)?
    attr-dict `:` type($parameter)
  }];
  let hasVerifier = 1;
}

def ASP_SGDOp : ASP_OptimizerOp<"sgd", []> {
  let summary = "A step of stochastic gradient descent";
  let description = [{
    Like every optimizer op, it has value semantics, computes in at least `f32`,
    and first scales and clips each element of the gradient, if asked:

    ```
    g = clamp(gradient_scale * gradient, -clip_value, clip_value)
    w = w - rate * (g + weight_decay * w)
    ```

    ```mlir
    %next = asp.sgd %w, %g rate(%lr) {weight_decay = 1.0e-4} : tensor<8x4xf32>
    ```
  }];
  let arguments = !con(
    (ins ASP_StaticFloatTensor:$parameter, ASP_StaticFloatTensor:$gradient),
    commonArguments);
  let results = (outs ASP_StaticFloatTensor:$updated_parameter);
  let assemblyFormat = "$parameter `,` $gradient" # commonFormat;
}

def ASP_MomentumOp
    : ASP_OptimizerOp<"momentum", ["velocity", "updated_velocity"]> {
  let summary = "A step of gradient descent with momentum";
  let description = [{
    With `g` as for `asp.sgd`, this is PyTorch's and Paddle's rule:

    ```
    v = momentum * v + (g + weight_decay * w)
    w = w - rate * v
    ```

    With `rate_in_velocity` it is MXNet's, which differs once the rate changes:

    ```
    v = momentum * v - rate * weight_decay * w - rate * g
    w = w + v
    ```

    ```mlir
    %next, %v1 = asp.momentum %w, %g state(%v) rate(%lr) : tensor<8x4xf32>
    ```
  }];
  let arguments = !con(
    (ins ASP_StaticFloatTensor:$parameter, ASP_StaticFloatTensor:$gradient,
         ASP_StaticFloatTensor:$velocity),
    commonArguments,
    (ins DefaultValuedAttr<F64Attr, "0.9">:$momentum,
         UnitAttr:$rate_in_velocity));
  let results = (outs ASP_StaticFloatTensor:$updated_parameter,
                      ASP_StaticFloatTensor:$updated_velocity);
  let assemblyFormat =
      "$parameter `,` $gradient `state` `(` $velocity `)`" # commonFormat;
  let extraClassDeclaration = [{
    ValueRange getUpdatedState() { return getResults().drop_front(); }
  }];
}

class ASP_AdamLikeOp<string mnemonic> : ASP_OptimizerOp<mnemonic, [
    "mean", "mean_square", "updated_mean", "updated_mean_square"]> {
  let arguments = !con(
    (ins ASP_StaticFloatTensor:$parameter, ASP_StaticFloatTensor:$gradient,
         ASP_StaticFloatTensor:$mean, ASP_StaticFloatTensor:$mean_square,
         ASP_ScalarI64:$step),
    commonArguments,
    (ins DefaultValuedAttr<F64Attr, "0.9">:$beta1,
         DefaultValuedAttr<F64Attr, "0.999">:$beta2,
         DefaultValuedAttr<F64Attr, "1e-8">:$epsilon));
  let results = (outs ASP_StaticFloatTensor:$updated_parameter,
                      ASP_StaticFloatTensor:$updated_mean,
                      ASP_StaticFloatTensor:$updated_mean_square);
  let assemblyFormat = [{
    $parameter `,` $gradient `state` `(` $mean `,` $mean_square `)`
    `step` `(` $step `)`
  }] # commonFormat;
  let extraClassDeclaration = [{
    ValueRange getUpdatedState() { return getResults().drop_front(); }
  }];
}

def ASP_AdamOp : ASP_AdamLikeOp<"adam"> {
  let summary = "A step of Adam";
  let description = [{
    With `g` as for `asp.sgd`, and `step` counted from 1:

    ```
    g = g + weight_decay * w
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g²
    w = w - rate / (1 - beta1^step) * m / (sqrt(v / (1 - beta2^step)) + epsilon)
    ```

    ```mlir
    %next, %m1, %v1 = asp.adam %w, %g state(%m, %v) step(%t) rate(%lr)
        : tensor<8x4xf32>
    ```
  }];
}

def ASP_AdamWOp : ASP_AdamLikeOp<"adamw"> {
  let summary = "A step of Adam with decoupled weight decay";
  let description = [{
    Sets `w = w * (1 - rate * weight_decay)`, then takes a step of `asp.adam`
    with no decay.
  }];
}

def ASP_ClipScaleOp : ASP_Op<"clip_scale", [Pure]> {
  let summary = "The factor that limits the norm of all gradients together";
  let description = [{
    Gives `min(1, max_norm / (norm + 1e-6))`, where `norm` is the Euclidean norm
    of all elements of all `gradients`. It is the `scale` of the optimizer ops,
    so no clipped gradient is ever stored.

    ```mlir
    %scale = asp.clip_scale %g, %h {max_norm = 1.0}
        : tensor<8x4xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins Variadic<ASP_StaticFloatTensor>:$gradients,
                       F64Attr:$max_norm);
  let results = (outs ASP_ScalarF32:$result);
  let assemblyFormat = "$gradients attr-dict `:` type($gradients)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

def ASP_UpdateMaskOp : ASP_Op<"update_mask", [
    Pure, TypesMatchWith<"mask has the shape of the weight", "weight", "result",
                         "::mlir::asp::getMaskType($_self)">]> {
  let summary = "Computes a mask from a weight at run time";
  let description = [{
    Keeps the entries that pass each test that is given:

    - With a `threshold`, the magnitude is at least that.
    - With an N:M `pattern`, the entry is among the N largest magnitudes of its
      group along `axis`, as `mask_1d` ranks them.

    Keeping the largest entries of a whole tensor takes a selection, which no
    kernel does. The host does it between steps, with `keepLargest` of the
    Compression library, and replaces the mask parameter.

    ```mlir
    %0 = asp.update_mask %w threshold(%t) : tensor<8x4xf32>
    %1 = asp.update_mask %w {pattern = #asp.pattern<2:4>, axis = 0}
        : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins
    ASP_StaticFloatTensor:$weight,
    Optional<ASP_ScalarF32>:$threshold,
    OptionalAttr<ASP_PatternAttr>:$pattern,
    OptionalAttr<I64Attr>:$axis);
  let results = (outs RankedTensorOf<[I1]>:$result);
  let assemblyFormat = [{
    $weight (`threshold` `(` $threshold^ `)`)? attr-dict `:` type($weight)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Gradients
//===----------------------------------------------------------------------===//

class ASP_GradientOp<string mnemonic>
    : ASP_Op<mnemonic, [
        Pure, DestinationStyleOpInterface, IndexingMapOpInterface,
        AllTypesMatch<["init", "result"]>,
        DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                                  ["reifyResultShapes"]>]> {
  let results = (outs RankedTensorOf<[AnyFloat]>:$result);
  code commonClassDeclaration = [{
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

def ASP_SampledMatmulOp : ASP_GradientOp<"sampled_matmul"> {
  let summary = "A product that is computed only where a mask keeps";
  let description = [{
    The gradient of a masked weight:

    ```
    result = mask ? Σ lhs * rhs : +0.0
    ```

    The sum is that of an `asp.masked_matmul` with the input `lhs` and the weight
    `rhs`. `indexing_maps` has a projected permutation for each operand, in
    order, and the mask has the result's. `pattern` promises which entries the
    mask keeps; an N:M pattern groups along the result's loop `group_dim`. A back
    end records its plan in `schedule`.

    ```mlir
    %dw = asp.sampled_matmul ins(%x, %dy : tensor<?x8xf32>, tensor<?x4xf32>)
        mask(%m : tensor<8x4xi1>) outs(%init : tensor<8x4xf32>)
        {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                          affine_map<(m, n, k) -> (m, n)>,
                          affine_map<(m, n, k) -> (k, n)>,
                          affine_map<(m, n, k) -> (k, n)>],
         pattern = #asp.pattern<2:4>, group_dim = 2}
    ```
  }];
  let arguments = (ins
    RankedTensorOf<[AnyFloat]>:$lhs,
    RankedTensorOf<[AnyFloat]>:$rhs,
    RankedTensorOf<[I1]>:$mask,
    RankedTensorOf<[AnyFloat]>:$init,
    AffineMapArrayAttr:$indexing_maps,
    OptionalAttr<ASP_PatternAttr>:$pattern,
    OptionalAttr<I64Attr>:$group_dim,
    OptionalAttr<AnyAttr>:$schedule);
  let assemblyFormat = [{
    `ins` `(` $lhs `,` $rhs `:` type($lhs) `,` type($rhs) `)`
    `mask` `(` $mask `:` type($mask) `)`
    `outs` `(` $init `:` type($init) `)` attr-dict
  }];
  let extraClassDeclaration = commonClassDeclaration # [{
    /// Builds the same product without the mask.
    MaskedMatmulOp buildDenseProduct(OpBuilder &builder);
  }];
}

def ASP_ScatterAddOp : ASP_GradientOp<"scatter_add"> {
  let summary = "Sums rows into the rows of a table that indices choose";
  let description = [{
    The gradient of a gather:

    ```
    result[r, c] = Σ updates[i, c] over all i with indices[i] = r
    ```

    Terms are added in the order of `i`, so the result does not depend on the
    number of threads. An index that is no row of the result is ignored.

    ```mlir
    %table = asp.scatter_add ins(%rows, %ids : tensor<?x8xf32>, tensor<?xi64>)
        outs(%init : tensor<1000x8xf32>)
    ```
  }];
  let arguments = (ins
    TensorRankOf<[F32, F64], [2]>:$updates,
    TensorRankOf<[I64], [1]>:$indices,
    TensorRankOf<[F32, F64], [2]>:$init);
  let assemblyFormat = [{
    `ins` `(` $updates `,` $indices `:` type($updates) `,` type($indices) `)`
    `outs` `(` $init `:` type($init) `)` attr-dict
  }];
  let extraClassDeclaration = commonClassDeclaration # [{
    /// The loops are `r`, `c` and `i`.
    ArrayAttr getIndexingMaps();
  }];
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_TRAININGOPS_TD
