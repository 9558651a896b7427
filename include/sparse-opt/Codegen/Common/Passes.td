//===- Passes.td - Passes that both back ends use ----------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_PASSES_TD
#define SPARSE_OPT_CODEGEN_COMMON_PASSES_TD

include "mlir/Pass/PassBase.td"

def OutlineKernelsPass : Pass<"asp-outline-kernels", "ModuleOp"> {
  let summary = "Move each op that computes into a kernel function";
  let description = [{
    Runs after fusion. Each `linalg.generic`, `asp.masked_matmul`, `asp.norm`
    and `asp.attention` of an entry point becomes a call to a private function
    marked `asp.kernel`. Weights are arguments, so equal layers share a kernel.

    An output that no kernel of its own produces, such as a returned input, gets
    a copy. Any other op on tensors that is not a mere change of shape is
    reported as unsupported.

    The kernel that computes the value of an `asp.assign` writes it straight into
    the parameter, if the old value has no later reader and that kernel reads it
    element by element. Otherwise the value is copied, and an old value that is
    still needed is saved first.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def LowerEntryPointsPass : Pass<"asp-lower-entry-points", "ModuleOp"> {
  let summary = "Plan memory and turn entry points into host code";
  let description = [{
    Runs once a back end has written a launcher for each kernel. An entry point
    becomes two functions of the runtime's ABI. One checks the sizes of the
    inputs and computes those of the outputs and the workspace. The other calls
    the launchers in order.

    Outputs are written in place. Other tensors live in slots of the workspace,
    which are reused once their last reader has run, so a call allocates nothing.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

def ExpandMathPass : Pass<"asp-expand-math"> {
  let summary = "Replace transcendental functions with arithmetic";
  let description = [{
    Approximates `exp`, `erf`, `tanh`, `log` and the like on `f32` and narrower
    types with polynomials, which vectorise and need no maths library. The
    results are within a few units in the last place of `f32`.

    Conversions to and from `f8E4M3FN`, which LLVM lacks, are expanded too.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ConvertKernelsToLLVMPass : Pass<"asp-convert-kernels-to-llvm"> {
  let summary = "Convert generated loops and arithmetic to the LLVM dialect";
  let description = [{
    Applies upstream's conversions of `scf`, `cf`, `arith`, `math` and `ub`, and
    removes the casts between them. As one pass they walk and verify the
    unrolled code of kernels once, rather than once each. Parameters stay as
    they are.
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

#endif // SPARSE_OPT_CODEGEN_COMMON_PASSES_TD
