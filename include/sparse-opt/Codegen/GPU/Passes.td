//===- Passes.td - Passes of the GPU back end --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_GPU_PASSES_TD
#define SPARSE_OPT_CODEGEN_GPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuseNormRoundingPass : Pass<"asp-fuse-norm-rounding"> {
  let summary = "Compute a norm and its rounded copy in one kernel";
  let description = [{
    Runs after fusion, which lets a norm round its result only if nothing else
    uses that. Where both are used, this forms an `asp.norm_and_round`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::asp::ASPDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ScheduleGPUPass : Pass<"asp-schedule-gpu", "::mlir::ModuleOp"> {
  let summary = "Choose tiles for products and pack their weights";
  let description = [{
    Runs after fusion. Gives each `asp.masked_matmul` an `#asp.gpu_schedule`,
    unless it has one. The tuning table chooses where it has an entry, and a
    cost model elsewhere. A product of static shape gets the one tile that suits
    it; otherwise the choice among a few is left to the launch.

    A frozen weight is replaced by its fragments, in the order in which tensor
    cores take them. With the pattern 2:4, or 1:2 for `tf32`, only the kept half
    and its positions are stored and the kernel is sparse, unless a dense one is
    expected to be faster. A 4-bit `#asp.group_quantized` weight keeps its codes.

    Products and attention that tensor cores cannot compute are reported.
  }];
  let options = [
    Option<"chip", "chip", "std::string", /*default=*/"\"sm_80\"",
           "The GPU architecture">,
    Option<"tuning", "tuning", "std::string", /*default=*/"",
           "A tuning table to read">,
    Option<"schedule", "schedule", "std::string", /*default=*/"",
           "An #asp.gpu_schedule to force on products with a frozen weight">,
    Option<"candidates", "candidates", "std::string", /*default=*/"",
           "A file for a tuning table of every candidate schedule">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def GenerateGPUKernelsPass
    : Pass<"asp-generate-gpu-kernels", "::mlir::ModuleOp"> {
  let summary = "Write device code and a launcher for each kernel";
  let description = [{
    Runs after `--asp-outline-kernels`. Creates one `gpu.module` with a function
    for each kernel, or for each tile of a product's schedule. A kernel's
    launcher chooses among its functions and hands the grid to the runtime.
  }];
  let options = [
    Option<"chip", "chip", "std::string", /*default=*/"\"sm_80\"",
           "The GPU architecture">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect",
    "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ApproximateDivisionsPass : Pass<"asp-approximate-divisions"> {
  let summary = "Divide within two units in the last place, in marked kernels";
  let description = [{
    Exact `f32` division branches, which keeps a thread from working on several
    results at once. This replaces each `llvm.fdiv` on `f32` by PTX's `div.full`
    in functions with `asp.approximate`. `--asp-generate-gpu-kernels` gives that
    to products whose epilogue both approximates a function, such as `erf`, and
    rounds its result to 16 bits.
  }];
}

def ExpandPowersPass : Pass<"asp-expand-powers"> {
  let summary = "Replace powers with exponentials and logarithms";
  let description = [{
    A GPU kernel has no maths library to call. This rewrites `math.powf` and
    `math.fpowi` on `f32` and narrower types into ops that `--asp-expand-math`
    knows, with C's rules for negative bases, zeros and infinities. The relative
    error grows with the logarithm of the result.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect",
    "::mlir::vector::VectorDialect"
  ];
}

#endif // SPARSE_OPT_CODEGEN_GPU_PASSES_TD
