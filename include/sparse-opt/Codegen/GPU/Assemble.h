//===- Assemble.h - From device IR to machine code --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_GPU_ASSEMBLE_H
#define SPARSE_OPT_CODEGEN_GPU_ASSEMBLE_H

#include "mlir/IR/BuiltinOps.h"

#include <vector>

namespace mlir::asp {

struct DeviceCode {
  /// The names of the kernels, as `abi::Launch::kernel` counts them.
  std::vector<std::string> kernels;
  std::string ptx;
  std::string cubin;
};

/// Compiles the `gpu.module` that `--asp-lower-to-gpu` left in `module`, which
/// does not change. `ptxas` is looked for beside the running program, on the
/// `PATH`, in `$CUDA_HOME/bin` and in `/usr/local/cuda/bin`. Its files pass
/// through `scratchFolder`, an absolute path, or else the system's temporary
/// folder. A failure is reported as a diagnostic.
FailureOr<DeviceCode> assembleDeviceCode(ModuleOp module,
                                         StringRef scratchFolder = "");

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_GPU_ASSEMBLE_H
