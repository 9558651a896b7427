//===- StageRunner.cpp - Runs pipelines one after another -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StageRunner.h"

#include "Files.h"
#include "sparse-opt/Dialect/ASP/IR/BlobCollector.h"
#include "sparse-opt/Runtime/Interrupt.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Pass/PassInstrumentation.h"

using namespace mlir;
using namespace mlir::asp;

namespace {
struct StopIfInterrupted : PassInstrumentation {
  void runBeforePass(Pass *pass, Operation *) override {
    if (sparse_opt::isInterrupted())
      signalPassFailure(pass);
  }
};
} // namespace

StageRunner::StageRunner(ModuleOp module,
                         std::optional<std::filesystem::path> folder)
    : module(module), folder(std::move(folder)) {
  if (this->folder)
    std::filesystem::create_directories(*this->folder);
  finishStage("input", "The model as it was read.");
}

LogicalResult StageRunner::run(StringRef name,
                               function_ref<void(OpPassManager &)> build) {
  auto manager = PassManager::on<ModuleOp>(module.getContext(),
                                           PassManager::Nesting::Implicit);
  manager.addInstrumentation(std::make_unique<StopIfInterrupted>());
  build(manager);
  std::string origin;
  llvm::raw_string_ostream os(origin);
  os << "sparse-opt " << lastSaved << " --pass-pipeline='";
  manager.printAsTextualPipeline(os);
  os << "'";

  return runStep(name, origin, [&] {
    return BlobCollector::allow(module, [&] { return manager.run(module); });
  });
}

LogicalResult StageRunner::runStep(StringRef name, StringRef origin,
                                   function_ref<LogicalResult()> step) {
  LogicalResult result = step();
  sparse_opt::throwIfInterrupted();
  if (failed(result))
    return failure();
  finishStage(name, origin);
  return success();
}

void StageRunner::finishStage(StringRef name, StringRef origin) {
  freeUnusedBlobs(module);
  if (!folder)
    return;

  // The text is for reading, so it leaves out large weights.
  constexpr int64_t kLongestPrintedBlob = 1 << 20;
  std::string stem = (Twine(numStages++) + "-" + name).str();
  replaceFile(*folder / (stem + ".mlir"), [&](llvm::raw_ostream &os) {
    os << "// " << origin << '\n';
    module.print(
        os, OpPrintingFlags().elideLargeResourceString(kLongestPrintedBlob));
  });
  lastSaved = stem + ".mlirbc";
  replaceFile(*folder / lastSaved, [&](llvm::raw_ostream &os) {
    // This fails only for a configuration other than the default.
    (void)writeBytecodeToFile(module, os);
  });
}
