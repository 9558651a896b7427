//===- sparse-compile.cpp - Compiles a model ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/CompileFlags.h"

#include "llvm/Support/InitLLVM.h"

namespace cl = llvm::cl;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);

  // LLVM's own flags would be accepted, and mean nothing here.
  cl::ResetCommandLineParser();
  cl::OptionCategory category("Compilation options");
  mlir::asp::CompileFlags flags(category);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Prunes and compiles a model for sparse-run\n");

  mlir::FailureOr<mlir::asp::Report> report =
      mlir::asp::compile(flags.getOptions(), llvm::errs());
  if (failed(report))
    return 1;
  report->printTable(llvm::outs());
  return 0;
}
