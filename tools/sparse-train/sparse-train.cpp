//===- sparse-train.cpp - Trains a model under its masks ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tool.h"
#include "sparse-opt/Driver/Flags.h"
#include "sparse-opt/Driver/Train.h"

#include "llvm/Support/InitLLVM.h"

using namespace mlir::asp;

int main(int argc, char **argv) {
  installFailureHandlers();
  llvm::InitLLVM init(argc, argv);
  TrainOptions options;
  parseCommandLine(argc, argv, "Prunes, trains and compiles a model\n",
                   {{"Compilation options", listFlags(options.compile)},
                    {"Training options", listFlags(options)}});
  return failed(train(options, llvm::outs(), llvm::errs()));
}
