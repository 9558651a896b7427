//===- Passes.td - Passes of the CPU back end --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_CPU_PASSES_TD
#define SPARSE_OPT_CODEGEN_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar lanesOption = Option<"lanes", "lanes", "unsigned", "0",
    "The f32 lanes of a vector: 4, 8 or 16, or 0 for this machine's">;
defvar instructionsOption = Option<"instructions", "instructions",
    "std::string", [{""}],
    "avx2, avx_vnni, avx512, avx512_vnni, neon, neon_dot or portable; by "
    "default this machine's best">;

def ScheduleCPUKernelsPass : Pass<"asp-schedule-cpu-kernels", "ModuleOp"> {
  let summary = "Choose a CPU kernel for each product and pack its weight";
  let description = [{
    Runs after fusion, and gives each `asp.masked_matmul` an
    `#asp.cpu_schedule`. A frozen weight is replaced by a packed copy, and
    records its kernel for the layer report. It gets a sparse kernel if its N:M
    pattern keeps at most half of the weights.

    A frozen weight of `i8` or of group-wise 4-bit codes gets `#asp.cpu_strips`
    instead, which is sparse for 2:4. So does a floating-point one that has, or
    may have, few tokens.
  }];
  let options = [lanesOption, instructionsOption];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def GenerateCPUKernelsPass : Pass<"asp-generate-cpu-kernels", "ModuleOp"> {
  let summary = "Write vectorised, multi-threaded code for each kernel";
  let description = [{
    Gives each outlined kernel a task function, which computes one independent
    piece of the result, and a launcher, which hands the tasks to the runtime's
    threads. The result does not depend on the number of threads.
  }];
  let options = [lanesOption, instructionsOption];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

#endif // SPARSE_OPT_CODEGEN_CPU_PASSES_TD
