//===- Passes.td - Passes that form kernels ----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_FUSION_PASSES_TD
#define SPARSE_OPT_CODEGEN_FUSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def FoldChannelScalesPass
    : Pass<"asp-fold-channel-scales", "::mlir::ModuleOp"> {
  let summary = "Folds batch normalisation into the weight before it";
  let description = [{
    Where a product is followed by steps that only scale and shift each output
    channel by frozen parameters, the scale moves into the weight and the steps
    become one bias. Zeros stay zeros, so the weight keeps its pattern.

    The weight must be a frozen `f32` parameter with no other use. Elsewhere the
    steps stay, and can still become the product's epilogue.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect"
  ];
}

def FoldQDQPass : Pass<"asp-fold-qdq", "::mlir::ModuleOp"> {
  let summary = "Folds quantisers into integer products";
  let description = [{
    Below, Q is `asp.quantize` and DQ is `asp.dequantize`. A *uniform* grid has
    one scale and zero point, both constant, and the scale is positive. No fold
    changes a quantised result by more than one step.

    | Fold | Precondition |
    |---|---|
    | Q or DQ of a constant is evaluated | Scales and zero points are constant. Other readers of a parameter keep its old value |
    | Q(DQ(q)) is q | One constant grid with positive scales, and `f32` in between |
    | Q(DQ(Q(x))) is Q(x) | Uniform grids. The inner pair has no other user, and is at least as fine and as wide |
    | Q(clamp(x)) is Q(x) | A uniform grid on which the bounds saturate; for a ReLU, the zero point is the lowest code |
    | DQ moves below a transpose, broadcast, reshape, slice or padding | Its scales can follow: a dimension with scales is not merged with another. Slices and padding need one scale, and padding adds zeros |
    | Q moves above a reshape, transpose, padding, concatenation or max pooling | A uniform grid, and Q is the only user |
    | DQ x DQ is a product of codes | A frozen weight; both have at most 8 bits or both are `f8E4M3FN` without zero points; no scale changes along the sum, which cannot overflow |
    | A weight's DQ is `#asp.group_quantized` | Otherwise, for integer codes and a sum along one dimension |

    Unsigned codes are shifted to signed ones, and a weight's zero points are
    subtracted from its codes if the differences fit a byte. The epilogue corrects
    for other zero points and applies the scales. It then absorbs each step that is
    the product's only user: the bias, in floating point, an activation, and Q.

    Each DQ that is left gets a `reason`. Frozen parameters that nothing reads
    are erased.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def SetPrecisionPass : Pass<"asp-set-precision", "::mlir::ModuleOp"> {
  let summary = "Sets the operand type of matrix products";
  let description = [{
    Converts the input and weight of each `asp.masked_matmul`, and the query,
    key and value of each `asp.attention`, to `precision`. Sums, results and
    every other op keep their types, as do quantised products. `tf32` keeps
    `f32` operands and sets the ops' `tf32` attribute.

    An activation gets one cast, which all its products share. A frozen
    parameter is converted now and keeps its name and attributes; if other ops
    read it too, they read a copy of the original. It is an error if a finite
    weight does not fit the new type.
  }];
  let options = [
    Option<"precision", "precision", "std::string", /*default=*/"",
           "f32, tf32, f16 or bf16">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def LegalizeForKernelsPass
    : Pass<"asp-legalize-for-kernels", "::mlir::ModuleOp"> {
  let summary = "Rewrites computations into the forms that have kernels";
  let description = [{
    Leaves these kinds of op that compute:

    - `asp.masked_matmul` on `f32`, `f16` or `bf16`, with the loops
      `(batch..., tokens..., n, k)`, the input `[batch..., tokens..., k]` and the
      result `[batch..., tokens..., n]`; `n` and `k` may be absent. It has a mask
      only if both the weight and the mask are frozen parameters. With `int8` or
      `fp8`, so are products of `i8` or `f8E4M3FN` codes with a frozen weight.
      With `convolutions`, so is a floating-point convolution with a frozen
      weight and the loops `(result..., kernel..., channel)`, whose windows are
      the last dimensions of its result; with `int8` too, an ungrouped `i8` one
      with those loops, whose input and result have their channels last. Other
      convolutions multiply a copy of their windows, and depthwise ones become
      generics.
    - `asp.attention` on one of those types, whose query, key, value and result
      have a static depth as their last dimension.
    - `asp.norm` and `asp.scatter_add`.
    - `linalg.generic`, for everything else: named ops, slices, padding,
      concatenation, and the reference lowering of other products.

    Transposes and reshapes are inserted where that gives a product one of these
    forms. Tensor constants become parameters, or fills if they are splats.
    Scalars that are read from tensors move into the payloads that use them.
  }];
  let options = [
    Option<"int8", "int8", "bool", "false",
           "The back end has a kernel for products of i8">,
    Option<"fp8", "fp8", "bool", "false",
           "The back end has a kernel for products of f8E4M3FN">,
    Option<"convolutions", "convolutions", "bool", "false",
           "The back end has a kernel that reads windows directly">,
    Option<"training", "training", "bool", "false",
           "The back end packs a changing matrix under a frozen mask, and has "
           "a kernel for sampled products of f32 matrices that keep at most half">,
    Option<"tf32Attention", "tf32-attention", "bool", "true",
           "The back end has a kernel for attention that is marked tf32">,
    Option<"generic", "generic", "bool", "false",
           "Lower every product and attention to generics">
  ];
  let dependentDialects = [
    "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::asp::ASPDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def SinkTransposesPass : Pass<"asp-sink-transposes"> {
  let summary = "Keeps the layout that a product gives for as long as it can";
  let description = [{
    A product whose kernel puts features last is followed by a transpose if the
    model wants them elsewhere, as it does after a convolution. This pass moves
    that transpose past each `linalg.generic` whose large operands all have it:
    activations, residual sums, padding and pooling. `--asp-fuse` then cancels
    it against the transpose before the next product, so a convolutional network
    runs with its channels last throughout.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def FusePass : Pass<"asp-fuse"> {
  let summary = "Merges neighbouring ops into fewer kernels";
  let description = [{
    Works on the output of `--asp-legalize-for-kernels`, and keeps its forms.

    - Transposes and broadcasts around an `asp.attention` become part of its
      indexing maps, and so does a repetition of the heads of its keys and values.
    - An `asp.attention` or `asp.norm` whose result is only truncated gives the
      narrow type itself.
    - Elementwise arithmetic that is the only user of an `asp.masked_matmul`
      becomes its epilogue. The result is `f32`, `f16` or `bf16`; that of a
      quantised product may also be `i32`, `i8` or `f8E4M3FN`.
    - An elementwise `linalg.generic` is computed inside its consumer, unless
      that would repeat expensive work.

    A consumer moves across a reshape when it can then be fused.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // SPARSE_OPT_CODEGEN_FUSION_PASSES_TD
