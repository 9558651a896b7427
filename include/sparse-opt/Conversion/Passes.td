//===- Passes.td - Passes into and out of asp --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CONVERSION_PASSES_TD
#define SPARSE_OPT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def RaiseMatmulsPass : Pass<"asp-raise-matmuls", "::mlir::ModuleOp"> {
  let summary = "Turns floating-point contractions into `asp.masked_matmul`";
  let description = [{
    Recognises a contraction on tensors by its indexing maps and payload, so
    named `linalg` ops, `linalg.contract` and `linalg.generic` are all raised.

    - The operand that comes from a parameter becomes the weight, whichever
      side it was on. A product of two activations keeps its order.
    - Transposes and broadcasts of the operands fold into the indexing maps, as
      do reshapes of a weight that only add dimensions of size one.
    - Elementwise steps that are fused into a factor become an op of their own.
    - A constant that is used as a weight becomes an `asp.param`, and so does
      each `ml_program.global` with a value that is only loaded and stored.
    - Where a weight is dequantised by elementwise arithmetic, that and the like
      on the other factor become `asp.dequantize` and `asp.quantize`.
    - A `sparse_tensor` encoding with a `structured[N, M]` level along the sum
      becomes the product's pattern.
    - An initial value other than zero is added to the product afterwards.

    Unused ops are erased, and all others are left as they are.
  }];
  let options = [
    Option<"quantizers", "quantizers", "bool", "true",
           "Recognise quantisation that is spelled as arithmetic">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::asp::ASPDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

def RaiseLayersPass : Pass<"asp-raise-layers"> {
  let summary = "Recovers `asp.norm` and `asp.attention`";
  let description = [{
    Finds layer normalisation, root-mean-square normalisation and scaled
    dot-product attention by what they compute. It does not matter how the
    elementwise steps are split among `linalg` ops, in which order commutative
    operands come, or whether a reduction keeps its dimension.

    Attention is found between two `asp.masked_matmul` ops around a softmax,
    whole or spelled out, so run `--asp-raise-matmuls` first. Batch dimensions
    that were merged for the products are split again, and transposes of the
    operands and the result fold into the indexing maps. A step that clears a
    fully masked softmax moves to the result, where it also clears NaNs that
    come from the value.

    A form that is not recognised is left as it is.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::asp::ASPDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

def ConvertASPToLinalgPass : Pass<"convert-asp-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lowers the `asp` dialect to upstream dialects";
  let description = [{
    The reference lowering: it defines each op, and is how a compiler with its
    own back end leaves the `asp` dialect.

    Computations become `linalg.generic` ops on tensors. A read of a frozen
    parameter becomes an `arith.constant`. A mutable parameter becomes an
    `ml_program.global`, and what is read from it or assigned to it is copied,
    so that both keep their value after bufferisation. A parameter that was
    raised from a global becomes one again. A weight that is packed
    for a kernel is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::ml_program::MLProgramDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // SPARSE_OPT_CONVERSION_PASSES_TD
