//===- sparse-compile.cpp - Compiles a model ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tool.h"
#include "sparse-opt/Driver/Compile.h"
#include "sparse-opt/Driver/Flags.h"

#include "llvm/Support/InitLLVM.h"

using namespace mlir::asp;

int main(int argc, char **argv) {
  installFailureHandlers();
  llvm::InitLLVM init(argc, argv);
  CompileOptions options;
  parseCommandLine(argc, argv, "Prunes and compiles a model for sparse-run\n",
                   {{"Compilation options", listFlags(options)}});

  mlir::FailureOr<Report> report = compile(options, llvm::errs());
  if (failed(report))
    return 1;
  report->printTable(llvm::outs());
  return 0;
}
