//===- scan-worker.cpp - Compiles many programs in one process ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loading MLIR and LLVM takes longer than the passes take on a small program,
// so a scan keeps this process running. Each line of its input is a job, as a
// JSON array, and is answered by a line with the job's exit status:
//
//   ["transform", MODEL.onnx, RESULT.mlir, PASS_FLAG...]
//   ["compile", ARGUMENT_OF_SPARSE_COMPILE...]
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Compile.h"
#include "sparse-opt/Driver/Flags.h"
#include "sparse-opt/InitAll.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/JSON.h"

#include <iostream>

using namespace mlir;
using namespace mlir::asp;

/// Does what `sparse-translate --import-onnx` and then `sparse-opt` would.
static LogicalResult transform(MLIRContext &context, StringRef source,
                               StringRef result,
                               ArrayRef<std::string> passFlags) {
  auto manager =
      PassManager::on<ModuleOp>(&context, PassManager::Nesting::Implicit);
  for (StringRef flag : passFlags) {
    auto [name, options] = flag.ltrim('-').split('=');
    if (failed(parsePassPipeline((name + "{" + options + "}").str(), manager)))
      return failure();
  }
  OwningOpRef<ModuleOp> module = importONNX(source, &context);
  if (!module || failed(manager.run(*module)))
    return failure();
  llvm::ExitOnError()(llvm::writeToOutput(result, [&](raw_ostream &os) {
    module->print(os, OpPrintingFlags().printGenericOpForm());
    return llvm::Error::success();
  }));
  return success();
}

static LogicalResult compile(std::vector<std::string> &arguments) {
  auto argv = llvm::map_to_vector(
      arguments, [](std::string &each) { return each.data(); });
  CompileOptions options;
  parseCommandLine(argv.size(), argv.data(), "", {{"", listFlags(options)}});
  return compile(options, llvm::errs());
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  registerDialects(registry);
  registerPasses();

  for (std::string line; std::getline(std::cin, line);) {
    auto job =
        llvm::ExitOnError()(llvm::json::parse<std::vector<std::string>>(line));
    LogicalResult result = failure();
    if (job.at(0) == "compile") {
      result = compile(job);
    } else {
      MLIRContext context(registry, MLIRContext::Threading::DISABLED);
      result =
          transform(context, job.at(1), job.at(2), ArrayRef(job).drop_front(3));
    }
    std::cout << failed(result) << std::endl;
  }
}
